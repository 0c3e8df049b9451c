"""Uses the client that openapi-python-client has generated, against the server in the argument."""

import sys

from latchd_client import Client, models
from latchd_client.api.locks import acquire_lock, inspect_lock, release_lock, renew_lock
from latchd_client.api.sets import acquire_set, release_set

client = Client(base_url=sys.argv[1], raise_on_unexpected_status=True)

grant = acquire_lock.sync("orders/42", client=client, ttl="10s", owner="generated")
assert grant.key == "orders/42"
assert acquire_lock.sync("orders/42", client=client).code == "locked"
assert inspect_lock.sync("orders/42", client=client).holders[0].owner == "generated"
renewed = renew_lock.sync("orders/42", client=client, lease=grant.lease, ttl="1m")
assert (renewed.fence, renewed.ttl_ms) == (grant.fence, 60_000)
assert release_lock.sync_detailed("orders/42", client=client, lease=grant.lease).status_code == 204

both = acquire_set.sync(client=client, body=models.AcquireSetBody(keys=["a", "b"]))
assert both.fences["a"] > 0
body = models.ReleaseSetBody(keys=both.keys, lease=both.lease)
assert release_set.sync_detailed(client=client, body=body).status_code == 204
