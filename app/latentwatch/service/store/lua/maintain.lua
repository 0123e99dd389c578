-- Do a scorer's periodic work for a monitor: close an old window, drop old data, and record a heartbeat. The scorer has
-- tried to load `version`. If that worked, `load_error` is "" and `fewest_rows` is its smallest window.
local _, rows_key, windows_key, idempotency_key, heartbeat_key = unpack(KEYS)
local version, load_error, max_age_ms, keep_rows, keep_bytes, keep_ms, keep_keys_ms, heartbeat_ms,
  fewest_rows = unpack(ARGV)
local state, now = read_state(), now_ms()
if not state.reference then return end
-- In a full Redis, rows that are only kept for a refit make way for new ones.
local full = type(redis.pcall('HSETNX', STATE, 'format', FORMAT)) == 'table'
allow_writes_when_oom()
if state.reference == version and fewest_rows ~= '0' and state.fewest_rows == 0 then
  state.fewest_rows = tonumber(fewest_rows)
  save(state, 'fewest_rows')
end
close_if_old(windows_key, state, tonumber(max_age_ms), now)
keep_bytes = math.min(tonumber(keep_bytes), retention_share(read_memory()))
drop_old(rows_key, windows_key, state, full and 0 or tonumber(keep_rows), keep_bytes, full and 0 or tonumber(keep_ms))
drop_staged(full and -now or 60000 - now, -1) -- A chunk that was staged a minute ago belongs to a broken request.
redis.call('ZREMRANGEBYSCORE', idempotency_key, 0, int_string(now - keep_keys_ms))
if state.reference ~= version then return end
if load_error == '' then
  redis.call('SET', heartbeat_key, int_string(now), 'PX', heartbeat_ms)
  redis.call('HDEL', STATE, 'load_error')
elseif now - (tonumber(redis.call('GET', heartbeat_key)) or 0) > heartbeat_ms / 3 then -- No other scorer has it either.
  redis.call('DEL', heartbeat_key)
  set_fields('load_error', load_error)
end
