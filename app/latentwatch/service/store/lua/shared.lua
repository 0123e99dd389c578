-- This file is put in front of every script. Redis does not undo a script that fails midway, so in each script every
-- check comes before the first write.
local STATE = KEYS[1] -- This is the monitor's state hash.

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Format an integer. Lua itself would write a large one in scientific notation.
local function int_string(number)
  return string.format('%d', number)
end

-- A full Redis refuses a script only if its first write needs memory. This write needs none.
local function allow_writes_when_oom()
  redis.call('HDEL', STATE, '')
end

-- Turn a reply that lists names and values in turn into a table.
local function by_name(list)
  local fields = {}
  for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

-- Return the fields of a stream entry by name, and the number in its id.
local function entry_fields(entry)
  local id, fields = unpack(entry)
  return by_name(fields), tonumber(string.match(id, '%d+'))
end

local function set_fields(...)
  redis.call('HSET', STATE, ...)
end

-- Read the fields of the state that scripts use. `MonitorState` in state.py explains those that Python reads too.
local function read_state()
  local counts = {
    'rows', 'cut_rows', 'scored_rows', 'dropped_rows', 'bytes', 'scored_bytes', 'windows', 'scored', 'requests',
    'extra_columns', 'window_rows', 'segment',
    'claimed',     -- the number of windows that were ever leased to a scorer
    'fence',       -- the fencing token, which rises with every claim and commit
    'cut_bytes',   -- the value of 'bytes' when the latest window closed
    'most_bytes',  -- a window of text or photos closes at this size; 0 for other rows
    'opened_ms',   -- when the oldest row of the open window arrived
    'fewest_rows', -- the smallest window that the served reference can judge; 0 until a scorer has loaded it
  }
  local names, state = {'format', 'epoch', 'reference', 'layout', 'alarm_reference', unpack(counts)}, {}
  for i, value in ipairs(redis.call('HMGET', STATE, unpack(names))) do state[names[i]] = value end
  if state.format and tonumber(state.format) ~= FORMAT then
    error({err = 'FORMAT the stored state has format ' .. state.format .. ', and this release reads format ' .. FORMAT})
  end
  for _, name in ipairs(counts) do state[name] = tonumber(state[name]) or 0 end
  return state
end

local function save(state, ...)
  local fields = {}
  for i, name in ipairs({...}) do fields[2 * i - 1], fields[2 * i] = name, int_string(state[name]) end
  set_fields(unpack(fields))
end

local function read_json(field, hash)
  local text = redis.call('HGET', hash or STATE, field)
  return text and cjson.decode(text)
end

local function add_event(events_key, events_kept, event)
  local number = redis.call('HINCRBY', STATE, 'events', 1)
  redis.call('XADD', events_key, 'MAXLEN', events_kept, int_string(number) .. '-0', 'event', event)
end

-- Store an incident's record under its first window, in place of any earlier one. Several may open in one window.
local function save_incident(incidents_key, incidents_kept, window, record)
  local id = cjson.decode(record).id
  for _, earlier in ipairs(redis.call('ZRANGEBYSCORE', incidents_key, window, window)) do
    if cjson.decode(earlier).id == id then redis.call('ZREM', incidents_key, earlier) end
  end
  redis.call('ZADD', incidents_key, window, record)
  redis.call('ZREMRANGEBYRANK', incidents_key, 0, -incidents_kept - 1)
end

-- Close a window, which is a range of rows. 'through' is the id of a chunk that holds or follows its last row.
-- Further arguments are more names and values for the window's entry.
local function close_window(windows_key, state, stop, now, ...)
  state.windows = state.windows + 1
  redis.call('XADD', windows_key, int_string(state.windows) .. '-0', 'start', int_string(state.cut_rows),
    'stop', int_string(stop), 'through', int_string(state.rows), 'closed_ms', int_string(now),
    'bytes', int_string(state.bytes), 'reference', state.reference, 'layout', state.layout, ...)
  state.cut_rows, state.cut_bytes, state.opened_ms = stop, state.bytes, now
  save(state, 'windows', 'cut_rows', 'cut_bytes', 'opened_ms')
end

-- Close an old window once it has enough rows to be judged. Rows short of a whole segment stay for the next window.
local function close_if_old(windows_key, state, max_age_ms, now)
  local pending = state.rows - state.cut_rows
  if state.fewest_rows > 0 and pending >= state.fewest_rows and now - state.opened_ms >= max_age_ms then
    close_window(windows_key, state, state.rows - pending % state.segment, now)
  end
end

-- Return the size of the unscored rows, or 0 if all are in the open window, which scoring cannot free.
local function waiting_bytes(state)
  return state.windows > state.scored and state.bytes - state.scored_bytes or 0
end

-- Drop staged chunks. A script that calls this or `drop_old` has the staged chunks and their order as its last keys.
local function drop_staged(first, last)
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[#KEYS], int_string(first), int_string(last))) do
    redis.call('HDEL', KEYS[#KEYS - 1], name)
    redis.call('ZREM', KEYS[#KEYS], name)
  end
end

-- Drop the scored windows, with their rows, that are past the retention. A refit holds on to the rows that it needs.
local function drop_old(rows_key, windows_key, state, keep_rows, keep_bytes, keep_ms)
  local deployment, oldest_ms, before = read_json('change'), now_ms() - keep_ms, state.dropped_rows
  local held_rows = deployment and deployment.held_rows or 0
  if keep_ms > 0 and held_rows > 0 then
    keep_rows, keep_bytes, oldest_ms = math.max(keep_rows, held_rows), math.huge, 0
  end
  while state.dropped_rows < state.scored_rows do
    local window, number = entry_fields(redis.call('XRANGE', windows_key, '-', '+', 'COUNT', 1)[1])
    local fits = state.scored_rows - window.stop < keep_rows and state.scored_bytes - window.bytes < keep_bytes
    if fits and tonumber(window.closed_ms) > oldest_ms then break end
    redis.call('XTRIM', windows_key, 'MINID', int_string(number + 1))
    state.dropped_rows = tonumber(window.stop)
  end
  if state.dropped_rows == before then return end
  redis.call('XTRIM', rows_key, 'MINID', int_string(state.dropped_rows + 1))
  drop_staged(0, state.dropped_rows)
  save(state, 'dropped_rows')
end

-- Record `count` requests with one kind of fault, as an `ErrorStreak`. `clean` counts the requests without it. If only
-- some senders are at fault, good requests come in between, so it takes several times as many in a row to end a streak.
local function record_fault(kind, count, clean, details)
  local last, time = read_json(kind .. '_fault'), now_ms() / 1000
  -- The numbers were chosen by hand. Five minutes cover a few missed requests of a slow sender.
  local fault = {run = count, clean = clean, mended_after = 0, time = time, expires = time + 300}
  local gap = last and clean - last.clean
  if gap and (gap == 0 or gap <= 100 and time < (last.expires or 0)) then
    fault.run, fault.mended_after = last.run + count, math.max(4 * gap, math.floor(0.9 * last.mended_after))
  end
  set_fields(kind .. '_fault', cjson.encode(fault), 'last_' .. kind, details)
end

