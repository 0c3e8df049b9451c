"""Sends requests that are refused before they are whole: python3 large_requests.py PORT"""

import json
import sys
from http.client import HTTPConnection

MIB = 1 << 20
TOKEN = {"Authorization": "Bearer secret"}

# One client throughout, which must be told when to connect again.
client = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)

for size in [int(1.1 * MIB), 5 * MIB, 20 * MIB]:
    spaces = b" " * size
    for method, path, headers, body, code in [
        ("POST", "/locks/k", TOKEN, spaces, "too_large"),
        ("POST", "/locks/k", TOKEN, iter([spaces]), "too_large"),
        ("POST", "/locks/k", {}, spaces, "unauthorized"),
        ("POST", "/locks/%FF", TOKEN, spaces, "invalid_request"),
        ("POST", "/nowhere", TOKEN, spaces, "not_found"),
        ("PUT", "/locks/k", TOKEN, spaces, "method_not_allowed"),
        ("POST", "/locks/k", {"Padding": "x" * size}, None, "too_large"),
    ]:
        client.request(method, path, body, headers)
        problem = json.load(client.getresponse())
        assert problem["code"] == code, (size, method, path, problem)
