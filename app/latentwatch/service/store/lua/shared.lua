-- Put in front of every script. KEYS[1] is the monitor's state hash.
-- Redis does not undo a script that fails midway, so in each one every check precedes the first write.

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua would write a large number in scientific notation.
local function int_string(number)
  return string.format('%d', number)
end

-- A full Redis refuses a script only if its first write needs memory. This write needs none.
local function allow_writes_when_oom()
  redis.call('HDEL', KEYS[1], '')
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

local function read_state()
  local counts = {
    'rows',         -- ever accepted
    'cut_rows',     -- of those, in closed windows
    'scored_rows',  -- of those, in scored windows
    'dropped_rows', -- of those, no longer kept
    'bytes', 'scored_bytes',
    'windows',      -- ever closed
    'claimed',      -- of those, handed to a scorer
    'scored',       -- of those, committed
    'fence',        -- rises with every claim and commit
    'events',       -- ever put in the outbox
    'requests', 'extra_columns',
    'opened_ms',    -- when the oldest row of the open window arrived
    'window_rows', 'segment',
    'fewest_rows',  -- that the served reference can judge; 0 until a scorer has loaded it
  }
  local names, state = {'format', 'epoch', 'reference', 'layout', 'alarm_reference', unpack(counts)}, {}
  for i, value in ipairs(redis.call('HMGET', KEYS[1], unpack(names))) do state[names[i]] = value end
  if state.format and tonumber(state.format) ~= FORMAT then
    error({err = 'FORMAT the stored state has format ' .. state.format .. ', and this release reads format ' .. FORMAT})
  end
  for _, name in ipairs(counts) do state[name] = tonumber(state[name]) or 0 end
  return state
end

local function save(state, ...)
  local fields = {}
  for i, name in ipairs({...}) do fields[2 * i - 1], fields[2 * i] = name, int_string(state[name]) end
  redis.call('HSET', KEYS[1], unpack(fields))
end

local function read_json(field)
  local text = redis.call('HGET', KEYS[1], field)
  return text and cjson.decode(text)
end

-- A window is a range of row numbers. 'through' is the id of a chunk that holds or follows its last row.
local function close_window(windows_key, state, stop, now)
  state.windows = state.windows + 1
  redis.call('XADD', windows_key, int_string(state.windows) .. '-0', 'start', int_string(state.cut_rows), 'stop', int_string(stop),
    'through', int_string(state.rows), 'closed_ms', int_string(now), 'bytes', int_string(state.bytes), 'reference', state.reference,
    'layout', state.layout)
  state.cut_rows, state.opened_ms = stop, now
  save(state, 'windows', 'cut_rows', 'opened_ms')
end

-- An old window waits until it has enough rows to be judged. Rows short of a whole segment stay for the next window.
local function close_if_old(windows_key, state, max_age_ms, now)
  local pending = state.rows - state.cut_rows
  if state.fewest_rows > 0 and pending >= state.fewest_rows and now - state.opened_ms >= max_age_ms then
    close_window(windows_key, state, state.rows - pending % state.segment, now)
  end
end

local function is_backlogged(state, most_bytes)
  return state.windows > state.scored and state.bytes - state.scored_bytes >= tonumber(most_bytes)
end

-- The last two keys of a script that calls this, or `drop_old`, are the staged chunks and their order.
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
  if keep_ms > 0 and held_rows > 0 then keep_rows, keep_bytes, oldest_ms = math.max(keep_rows, held_rows), math.huge, 0 end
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

-- Record `count` requests with one kind of fault; `clean` counts those without it. Where only some senders are at
-- fault, clean requests come in between, so it takes several times as many in a row to show that all are mended.
local function record_fault(kind, count, clean, details)
  local last, time = read_json(kind .. '_fault'), now_ms() / 1000
  -- Five minutes cover a few missed polls of a slow sender.
  local fault = {run = count, clean = clean, mended_after = 0, time = time, expires = time + 300}
  local gap = last and clean - last.clean
  if gap and (gap == 0 or gap <= 100 and time < (last.expires or 0)) then
    fault.run, fault.mended_after = last.run + count, math.max(4 * gap, math.floor(0.9 * last.mended_after))
  end
  redis.call('HSET', KEYS[1], kind .. '_fault', cjson.encode(fault), 'last_' .. kind, details)
end

