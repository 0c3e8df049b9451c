-- The values of a record, which value.rs describes. It stands in front of the scripts that use it.

-- How many values come before this one, and their size. Format version 1 has one value.
local function earlier(value)
  if #value >= 34 then
    local zeros, _, letter, count, size = struct.unpack('>I3c7c1I3I4', value, 17)
    if zeros == 0 and letter == 'A' then return count, size end
  end
  return 0, 0
end

-- No key has a control character, so none can collide with these fields.
local function field_of(key, number)
  return '\2' .. struct.pack('>I3', number) .. key
end

-- Runs `command` on the fields of a record's first `count` values, and returns those that it gets.
local function on_earlier(command, key, count)
  local values = {}
  for from = 0, count - 1, CHUNK do
    local fields = {}
    for i = 1, math.min(count - from, CHUNK) do fields[i] = field_of(key, from + i - 1) end
    local found = redis.call(command, KEYS[1], unpack(fields))
    -- A damaged count can be in the millions.
    if found == 0 or (type(found) == 'table' and not found[1]) then break end
    if type(found) == 'table' then
      for i = 1, #fields do values[from + i] = found[i] end
    end
  end
  return values
end

-- All of the record whose last value this is: that value alone, or a table with every one.
local function whole(key, value)
  local count = value and earlier(value) or 0
  if count == 0 then return value end
  local values = on_earlier('HMGET', key, count)
  values[#values + 1] = value
  return values
end
