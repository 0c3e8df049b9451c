-- Reads whole records, for a scan that has found only their last values.
--
-- KEYS[1]  the partition's hash
-- ARGV     their keys

local records = {}
for i, key in ipairs(ARGV) do
  local value = redis.call('HMGET', KEYS[1], key)[1]
  if value and string.sub(value, 1, 1) == 'R' then value = string.sub(value, 18) end
  records[i] = whole(key, value)
end
return records
