-- Compares and writes the records of one partition. It knows nothing about locks.
-- It must do just what ../model.rs does. script.rs puts the `#!lua` line and the constants in front.
--
-- KEYS[1]  the partition's hash
-- ARGV[1]  the commit's beliefs, packed as COMMIT below
-- ARGV[2]  the server's identity, or '' to leave it unchecked
-- ARGV[3]  the channel for notices
-- ARGV[4]  the notes to publish, or ''
-- ARGV[5]  five bytes for each change: its group, and whether to reserve on a loss
-- ARGV[6]  the header's field, followed by n fields, n expected stamps ('' for absent)
--          and n bodies ('' to compare only, '-' to delete)
--
-- Returns the packed RECEIPT, followed by the index and the value of each change that lost.
--
-- A value is an 8-byte stamp, an 8-byte time and the body. While its next write is reserved,
-- 'R', an 8-byte deadline and an 8-byte node stand in front. A stamp never starts with 'R'.

local COMMIT, RECEIPT = '>c8I8I8I8I8I8I8I4I4BBBB', '>I8I8I8I8I8I8I8I8I8BB'
local NORMAL, LONG_RECOVERY = 0, 2
local CHUNK = 2000 -- `unpack` fails at about 8,000 values

local hash, identity, groups = KEYS[1], ARGV[2], ARGV[5]
local node, known_id, known_epoch, random, seen, not_before, not_after,
  grants, reserve_for, phase, restart, watching, with_events = struct.unpack(COMMIT, ARGV[1])
local n = (#ARGV - 6) / 3
local sub = string.sub

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- values[1] is the header, and values[i + 1] the record of change i.
local values = redis.call('HMGET', hash, unpack(ARGV, 6, 6 + math.min(n, CHUNK)))
for from = CHUNK + 1, n, CHUNK do
  local more = redis.call('HMGET', hash, unpack(ARGV, 6 + from, 6 + math.min(n, from + CHUNK - 1)))
  for i = 1, #more do values[from + i] = more[i] end
end

-- The header: the version and a space, eight numbers, and the server's identity.
local HEADER = '>c2I8I8I8I8I8I8I8I8'
local id, epoch, previous, survived, last, began, grace_until, watched_until = known_id, 0, 0, 0, 0, 0, 0, 0
local server, dirty = '', false
if values[1] then
  if sub(values[1], 1, 2) ~= VERSION .. ' ' or #values[1] < 66 then
    return redis.error_reply('FORMAT ' .. (string.match(values[1], '^%d+') or 'unknown'))
  end
  local _
  _, id, epoch, previous, survived, last, began, grace_until, watched_until = struct.unpack(HEADER, values[1])
  server = sub(values[1], 67)
elseif id == 0 then
  id = random
end

-- Leases may have been lost if the data is gone, is on another server, is older than the
-- sender has seen it, or is judged by a clock that has stepped.
if epoch == 0 or now < began or (identity ~= '' and identity ~= server)
  or (epoch == known_epoch and (restart == 1 or last < seen)) then
  previous, survived, epoch, began, grace_until, watched_until = epoch, last, random, now, now + GRACE, 0
  if identity ~= '' then server = identity end
  dirty = true
end
if last < seen then
  last, dirty = seen, true
end
if watching == 1 and watched_until < now + WATCH_LIFE - HEARTBEAT then
  watched_until, dirty = now + WATCH_LIFE, true
end
local watched = watched_until > now

local reply, puts, count, stamp, mute = { '' }, {}, 0, 0, 0
local function put(field, value)
  puts[count + 1], puts[count + 2], count = field, value, count + 2
end

if epoch == known_epoch and now >= not_before and now < not_after
  and (now >= grace_until or phase ~= NORMAL) and (with_events == 1 or not watched) then
  if phase == LONG_RECOVERY and now < grace_until then
    grace_until, dirty = math.min(math.max(grace_until, now + GRACE_STEP), began + GRACE_CAP), true
  end

  local lost_groups, lost_list = nil, {}
  for i = 1, n do
    local value, expected = values[i + 1], ARGV[6 + n + i]
    local won
    if value then won = expected ~= '' and sub(value, 1, 8) == expected else won = expected == '' end
    if not won then
      local reserved = 0
      if value and #value > 17 and sub(value, 1, 1) == 'R' then
        local deadline, holder = struct.unpack('>I8c8', value, 2)
        if holder ~= node and now < deadline and deadline <= now + LONGEST_RESERVATION then reserved = deadline end
        value = sub(value, 18)
        won = sub(value, 1, 8) == expected and (reserved == 0 or ARGV[6 + 2 * n + i] == '')
      end
      if not won then
        local group, reserve = struct.unpack('>c4B', groups, 5 * i - 4)
        lost_groups = lost_groups or {}
        lost_groups[group], lost_list[#lost_list + 1] = true, group
        reply[#reply + 1] = struct.pack('>I8I8', i - 1, reserved)
        reply[#reply + 1] = value
        if reserve == 1 and value and reserved == 0 and sub(value, 1, 1) == '\0' then
          put(ARGV[6 + i], struct.pack('>c1I8c8', 'R', now + reserve_for, node) .. value)
        end
      end
    end
  end

  stamp = math.max(last + 1, now)
  local prefix, deletes, wrote = struct.pack('>I8I8', stamp, now), {}, false
  for i = 1, n do
    local body = ARGV[6 + 2 * n + i]
    if body ~= '' and not (lost_groups and lost_groups[sub(groups, 5 * i - 4, 5 * i - 1)]) then
      if body == '-' then deletes[#deletes + 1] = ARGV[6 + i] else put(ARGV[6 + i], prefix .. body) end
      wrote = true
    end
  end
  for from = 1, #deletes, CHUNK do
    redis.call('HDEL', hash, unpack(deletes, from, math.min(#deletes, from + CHUNK - 1)))
  end
  if wrote then
    last, dirty = stamp + math.max(grants - 1, 0), true
  end
  if ARGV[4] ~= '' then
    local notice = struct.pack('>I8I8I8I4', epoch, stamp, now, #lost_list) .. table.concat(lost_list)
    if type(redis.pcall('SPUBLISH', ARGV[3], notice .. ARGV[4])) == 'table' then mute = 1 end
  end
end

if dirty then
  put(ARGV[6], struct.pack(HEADER, VERSION .. ' ', id, epoch, previous, survived, last, began,
    grace_until, watched_until) .. server)
end
for from = 1, count, CHUNK do
  redis.call('HSET', hash, unpack(puts, from, math.min(count, from + CHUNK - 1)))
end

reply[1] = struct.pack(RECEIPT, random, id, epoch, previous, survived, last, now, grace_until, stamp,
  watched and 1 or 0, mute)
return reply
