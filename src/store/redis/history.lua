-- Reads the history that commit.lua writes.
--
-- KEYS[1]  the partition's hash
-- ARGV[1]  the most entries to return
-- ARGV[2…] for each shelf, the number after which to start
--
-- Returns the last number of each shelf, and then the entries as they are stored.

local hash, room = KEYS[1] .. ':history', tonumber(ARGV[1])
local reply = { 0, 0, 0, 0, 0, 0 }

local counters = redis.pcall('HMGET', hash, '')[1]
if not counters or #counters ~= COUNTERS_SIZE then return reply end
local last = { struct.unpack(COUNTERS, counters) }
local size = last[SHELVES + 1]

for shelf = 1, SHELVES do
  reply[shelf] = last[shelf]
  local from = math.max(tonumber(ARGV[1 + shelf]), last[shelf] - size) + 1
  while from <= last[shelf] and room > 0 do
    local fields = {}
    for i = 1, math.min(last[shelf] - from + 1, room, CHUNK) do
      fields[i] = struct.pack(SLOT, shelf, (from + i - 1) % size)
    end
    for i, value in ipairs(redis.call('HMGET', hash, unpack(fields))) do
      -- A slot can hold an entry from before a loss.
      if value and #value >= ENTRY_SIZE and select(2, struct.unpack(ENTRY, value)) == from + i - 1 then
        reply[#reply + 1], room = value, room - 1
      end
    end
    from = from + #fields
  end
end
return reply
