-- Turns a header of format version 1 into one of version 2, which nodes of version 1 refuse.
-- The records need no change: each gets its checksum when a node takes over its leases.
--
-- KEYS[1]  the partition's hash
-- ARGV[1]  the header's field
-- ARGV[2]  the server's identity, which starts with '?' if it is not known
-- ARGV[3]  '1' if the sender has used version 2 here, so that this header comes of a loss
-- ARGV[4]  the new header's `server` and `process`
--
-- Returns 0 while nodes of version 1 may still be writing back, and otherwise 1.

local OLD_HEADER, OLD_GRACE = '>c2I8I8I8I8I8I8I8I8', 2e6

local header = redis.call('HGET', KEYS[1], ARGV[1])
if not header or string.sub(header, 1, 2) ~= '1 ' or #header < 66 then return 1 end
local _, id, epoch, previous, survived, last, began, grace_until = struct.unpack(OLD_HEADER, header)
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local is_loss = ARGV[3] == '1'
if not is_loss then
  -- Redis has restarted, and no old node has noticed yet. Any that is running gets its grace.
  if string.sub(ARGV[2], 1, 1) ~= '?' and string.sub(header, 67, 78) ~= string.sub(ARGV[2], 1, 12) then
    redis.call('HSET', KEYS[1], ARGV[1], struct.pack(OLD_HEADER, '1 ', id, epoch, previous, survived, last,
      math.min(began, now), now + OLD_GRACE, 0) .. ARGV[2])
    return 0
  end
  if began <= now and now < grace_until then return 0 end
end

redis.call('HSET', KEYS[1], ARGV[1],
  struct.pack('>c2I8I8I8I8i8I8I8I8Bc36c16I4', '2 ', id, epoch, 0, last, 0, 0, now, 0, is_loss and 0 or 1, ARGV[4],
    string.rep('\0', 16), 0))
return 1
