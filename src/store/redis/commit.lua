-- Compares and writes the records of one partition. It knows nothing about locks.
-- It must do just what ../model.rs does. script.rs puts the `#!lua` line and the constants in front.
--
-- KEYS[1]  the partition's hash
-- ARGV[1]  the commit's beliefs, packed as COMMIT below
-- ARGV[2]  the server's identity, as the sender last read it
-- ARGV[3]  the channel for notices
-- ARGV[4]  the notes to publish, or ''
-- ARGV[5]  five bytes for each change: its group, and whether to reserve on a loss
-- ARGV[6]  a new roll, packed as ROLL below and followed by its members and its bytes, or ''
-- ARGV[7]  the header's field, followed by n fields, n expected stamps ('' for absent)
--          and n writes: '' to compare only, '-' to delete, or 'P' or 'A' and what to put or append
-- last     only if there is any: the entries for the history, as history.rs packs them
--
-- Returns the packed RECEIPT, the marks, the roll, and two items for each change that lost.
--
-- The header is HEADER, the marks and the roll. A value is VALUE and what was put or appended. While its next
-- write is reserved, 'R', a deadline and a node stand in front. A stamp never starts with 'R'.

local COMMIT = '>c8I8I8I8I8I8I8I8I8i8I8I8I4I4c16BBBBBB'
local RECEIPT = '>I8I8I8I8I8I8I8I8I8i8c16BBB'
local HEADER, HEADER_SIZE = '>c2I8I8I8I8i8I8I8I8Bc24c12c16I4', 123
local MARK, MARK_SIZE = '>c8I8I8', 24
local ROLL, VALUE = '>BI8I4', '>I8I8I3I7'
local A, LARGE_VALUE = 65, 4096
local NO_SECRET = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local byte, sub, max = string.byte, string.sub, math.max

local hash, identity, groups = KEYS[1], ARGV[2], ARGV[5]
local node, known_id, known_epoch, known_roll, random, seen, known_mark, not_before, not_after,
  known_offset, known_lag, pull_back, grants, reserve_for, offered_secret,
  restart, answers, watching, with_events, check_identity, check_process = struct.unpack(COMMIT, ARGV[1])
local n = math.floor((#ARGV - 7) / 3)
local entries = ARGV[8 + 3 * n]

-- values[1] is the header, and values[i + 1] the record of change i.
local values = redis.call('HMGET', hash, unpack(ARGV, 7, 7 + math.min(n, CHUNK)))
for from = CHUNK + 1, n, CHUNK do
  local more = redis.call('HMGET', hash, unpack(ARGV, 7 + from, 7 + math.min(n, from + CHUNK - 1)))
  for i = 1, #more do values[from + i] = more[i] end
end

local id, epoch, roll_version, last, offset, lag, last_wall, watched_until, open = 0, 0, 0, 0, 0, 0, 0, 0, 0
local server, process, secret, marks, roll = identity, '------------', NO_SECRET, '', ''
local header = values[1]
if header then
  if sub(header, 1, 2) ~= VERSION .. ' ' or #header < HEADER_SIZE then
    return redis.error_reply('FORMAT ' .. (string.match(header, '^%d+') or 'unknown'))
  end
  local _, size
  _, id, epoch, roll_version, last, offset, lag, last_wall, watched_until, open, server, process, secret, size =
    struct.unpack(HEADER, header)
  marks, roll = sub(header, HEADER_SIZE + 1, HEADER_SIZE + size), sub(header, HEADER_SIZE + size + 1)
end

local mark_at, mark, answered = #marks + 1, nil, 0
for at = 1, #marks, MARK_SIZE do
  if sub(marks, at, at + 7) == node then
    mark_at, mark, answered = at, struct.unpack('>I8I8', marks, at + 8)
    break
  end
end

-- Has anything been lost?
local moved = check_identity == 1 and identity ~= server
if moved then server = identity end
if check_process == 1 then
  local info = redis.pcall('INFO', 'server')
  local running = type(info) == 'string' and string.match(info, 'run_id:(............)') or process
  moved, process = moved or running ~= process, running
end
local begins_epoch = epoch == 0 or moved or last < seen or (mark and mark < known_mark)
  or (restart == 1 and epoch == known_epoch)
local dirty = begins_epoch
if begins_epoch then
  if id == 0 then id = known_id ~= 0 and known_id or random end
  epoch, open, last, watched_until = random, 0, max(last, seen), 0
end
if secret == NO_SECRET then secret, dirty = offered_secret, true end

-- What time is it?
local time = redis.call('TIME')
local wall, old_offset = time[1] * 1e6 + time[2], offset
if begins_epoch or wall < last_wall then
  offset = max(offset, max(last_wall + offset, not_before + CLOCK_MARGIN) - wall)
end
if known_offset == offset then offset = offset - pull_back end
dirty = dirty or offset ~= old_offset or known_lag > lag
lag = max(lag, known_lag)
local now = wall + offset

if watching == 1 and watched_until < now + WATCH_LIFE - HEARTBEAT then
  watched_until, dirty = now + WATCH_LIFE, true
end
local watched = watched_until > now

local reply, puts, count, stamp, lost_list = { '', '', '' }, {}, 0, 0, {}
local function put(field, value)
  puts[count + 1], puts[count + 2], count = field, value, count + 2
end

-- Adds the entries whose group has won, and says whether there are any. No fault of the history's
-- hash may fail the commit. While the slot is on the move, a second such hash must not be made.
local function add_history(lost_groups)
  local history = hash .. ':history'
  local may_create, size, at = struct.unpack('>BI2', entries)
  local counters = redis.pcall('HMGET', history, '')[1]
  local numbers = { 0, 0, 0, 0, 0, 0 }
  if counters and #counters == COUNTERS_SIZE then numbers = { struct.unpack(COUNTERS, counters) } end
  local slots, used, format = {}, 0, ENTRY .. 'c0'
  while at <= #entries do
    local group, shelf, bytes
    group, shelf, bytes, at = struct.unpack('>c4BI4c0', entries, at)
    if not (lost_groups and lost_groups[group]) then
      local number = numbers[shelf] + 1
      slots[used + 1] = struct.pack(SLOT, shelf, number % size)
      slots[used + 2] = struct.pack(format, shelf, number, stamp, now, bytes)
      numbers[shelf], used = number, used + 2
    end
  end
  if used > 0 and (counters or may_create == 1) then
    numbers[SHELVES + 1] = size
    slots[used + 1], slots[used + 2] = '', struct.pack(COUNTERS, unpack(numbers))
    for from = 1, used + 2, CHUNK do
      redis.pcall('HSET', history, unpack(slots, from, math.min(used + 2, from + CHUNK - 1)))
    end
  end
  return used > 0
end

if epoch == known_epoch and roll_version == known_roll and (mark or known_mark == 0)
  and now >= not_before and now < not_after and (with_events == 1 or not watched) then
  -- Compare.
  local lost_groups
  for i = 1, n do
    local value, expected = values[i + 1], ARGV[7 + n + i]
    local won
    if value then won = expected ~= '' and sub(value, 1, 8) == expected else won = expected == '' end
    if not won then
      local reserved = 0
      if value and #value > 17 and sub(value, 1, 1) == 'R' then
        local deadline, holder = struct.unpack('>I8c8', value, 2)
        if holder ~= node and now < deadline and deadline <= now + LONGEST_RESERVATION then reserved = deadline end
        value = sub(value, 18)
        values[i + 1] = value
        won = sub(value, 1, 8) == expected and (reserved == 0 or ARGV[7 + 2 * n + i] == '')
      end
      if not won then
        local group, reserve = struct.unpack('>c4B', groups, 5 * i - 4)
        lost_groups = lost_groups or {}
        lost_groups[group], lost_list[#lost_list + 1] = true, group
        reply[#reply + 1] = struct.pack('>I8I8', i - 1, reserved)
        reply[#reply + 1] = whole(ARGV[7 + i], value)
        if reserve == 1 and value and reserved == 0 and sub(value, 1, 1) == '\0' then
          put(ARGV[7 + i], struct.pack('>c1I8c8', 'R', now + reserve_for, node) .. value)
        end
      end
    end
  end

  -- Write.
  local opens, floor, members_size = 0, 0, 0
  if ARGV[6] ~= '' then opens, floor, members_size = struct.unpack(ROLL, ARGV[6]) end
  stamp = max(last + 1, now, floor)
  local prefix, deletes, leaves_mark = struct.pack(VALUE, stamp, now, 0, stamp + now), {}, n == 0
  local function put_after(key, earlier_value, number, size, rest)
    put(field_of(key, number), earlier_value)
    put(key, struct.pack(VALUE .. 'c1I3I4', stamp, now, 0, stamp + now + number + 1, 'A', number + 1,
      size + #earlier_value) .. rest)
  end
  for i = 1, n do
    local write = ARGV[7 + 2 * n + i]
    if write ~= '' and not (lost_groups and lost_groups[sub(groups, 5 * i - 4, 5 * i - 1)]) then
      local key, old, number, size = ARGV[7 + i], values[i + 1], 0, 0
      if old and byte(old, 27) == A then number, size = earlier(old) end
      if old and write ~= '-' and byte(write) == A then
        put_after(key, old, number, size, sub(write, 2))
      else
        if number > 0 then on_earlier('HDEL', key, number) end
        if write == '-' then
          deletes[#deletes + 1] = key
        elseif #write <= LARGE_VALUE then
          puts[count + 1], puts[count + 2], count = key, prefix .. write, count + 2
        else
          -- A compare or a scan then copies only an empty last value.
          put_after(key, prefix .. write, 0, 0, '')
        end
      end
      leaves_mark = true
    end
  end
  for from = 1, #deletes, CHUNK do
    redis.call('HDEL', hash, unpack(deletes, from, math.min(#deletes, from + CHUNK - 1)))
  end
  if entries and add_history(lost_groups) then leaves_mark = true end
  if leaves_mark then
    last, dirty = stamp + max(grants - 1, 0), true
    local own = struct.pack(MARK, node, stamp, answers == 1 and epoch or answered)
    marks = sub(marks, 1, mark_at - 1) .. own .. sub(marks, mark_at + MARK_SIZE)
  end
  if ARGV[6] ~= '' then
    local members, kept = {}, {}
    for at = 14, 13 + members_size, 8 do members[sub(ARGV[6], at, at + 7)] = true end
    for at = 1, #marks, MARK_SIZE do
      if members[sub(marks, at, at + 7)] then kept[#kept + 1] = sub(marks, at, at + MARK_SIZE - 1) end
    end
    marks, roll, roll_version, open = table.concat(kept), sub(ARGV[6], 14 + members_size), stamp, opens
  end
end

if dirty then
  put(ARGV[7], struct.pack(HEADER, VERSION .. ' ', id, epoch, roll_version, last, offset, lag, wall,
    watched_until, open, server, process, secret, #marks) .. marks .. roll)
end
for from = 1, count, CHUNK do
  redis.call('HSET', hash, unpack(puts, from, math.min(count, from + CHUNK - 1)))
end

local unheard = 0
local new_mark = stamp <= last and stamp or 0
local has_news = new_mark ~= 0 and (ARGV[4] ~= '' or ARGV[6] ~= '')
if begins_epoch or has_news then
  local notice = struct.pack('>I8I8I8I8I4', epoch, roll_version, new_mark, now, #lost_list)
    .. table.concat(lost_list) .. (has_news and ARGV[4] or '')
  if type(redis.pcall('SPUBLISH', ARGV[3], notice)) == 'table' then unheard = 1 end
end

reply[1] = struct.pack(RECEIPT, random, id, epoch, roll_version, last, now, stamp, mark or 0, lag, offset,
  secret, open, watched and 1 or 0, unheard)
if n == 0 or stamp == 0 then reply[2], reply[3] = marks, roll end
return reply
