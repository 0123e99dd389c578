-- Put in front of every script. KEYS[1] is always the monitor's state hash.
-- Redis does not undo a script that fails midway, so in each one every check precedes the first write.

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua would write a large number in scientific notation.
local function whole(number)
  return string.format('%d', number)
end

local function read_state()
  local f = redis.call('HMGET', KEYS[1], 'format', 'rows', 'cut_rows', 'scored_rows', 'windows', 'scored', 'events',
    'opened_ms', 'layout')
  if f[1] and tonumber(f[1]) ~= FORMAT then
    error({err = 'FORMAT the stored state has format ' .. f[1] .. ', and this release reads format ' .. FORMAT})
  end
  local function count(index) return tonumber(f[index]) or 0 end
  return {
    rows = count(2),        -- ever accepted
    cut_rows = count(3),    -- of those, in closed windows
    scored_rows = count(4), -- of those, in scored windows
    windows = count(5),     -- ever closed
    scored = count(6),      -- of those, scored
    events = count(7),      -- ever put in the outbox
    opened_ms = count(8),   -- when the oldest row of the open window arrived
    layout = f[9],          -- of the rows in the open window
  }
end

-- A window is a range of row numbers. 'through' is the id of the chunk that holds its last row.
local function close_window(windows_key, state, stop, now)
  state.windows = state.windows + 1
  redis.call('XADD', windows_key, whole(state.windows) .. '-0', 'start', whole(state.cut_rows), 'stop', whole(stop),
    'through', whole(state.rows), 'closed_ms', whole(now), 'layout', state.layout)
  state.cut_rows, state.opened_ms = stop, now
  redis.call('HSET', KEYS[1], 'windows', whole(state.windows), 'cut_rows', whole(stop))
end

local function close_if_old(windows_key, state, max_age_ms, now)
  if state.rows > state.cut_rows and now - state.opened_ms >= max_age_ms then
    close_window(windows_key, state, state.rows, now)
  end
end

