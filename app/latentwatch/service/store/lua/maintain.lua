-- tend: do a scorer's periodic work for a monitor: close an old window, drop old data, and record a heartbeat.
-- KEYS     1 state, 2 rows, 3 windows, 4 request keys, 5 the scorers' heartbeat, 6 staged chunks, 7 their order
-- ARGV     1 the reference that it has tried to load, 2 why that failed, or "", 3 maximum age in ms, 4 rows kept,
--          5 bytes kept, 6 ms kept, 7 ms that keys are kept, 8 ms that a heartbeat lasts,
--          9 the fewest rows that its reference can judge, or 0 if it has loaded none
local state, now = read_state(), now_ms()
if not state.reference then return end
-- In a full Redis, rows that are only kept for a refit make way for new ones.
local full = type(redis.pcall('HSETNX', KEYS[1], 'format', FORMAT)) == 'table'
allow_writes_when_oom()
if state.reference == ARGV[1] and ARGV[9] ~= '0' and state.fewest_rows == 0 then
  state.fewest_rows = tonumber(ARGV[9])
  save(state, 'fewest_rows')
end
close_if_old(KEYS[3], state, tonumber(ARGV[3]), now)
local keep_bytes = math.min(tonumber(ARGV[5]), kept_share(read_memory()))
drop_old(KEYS[2], KEYS[3], state, full and 0 or tonumber(ARGV[4]), keep_bytes, full and 0 or tonumber(ARGV[6]))
drop_staged(full and -now or 60000 - now, -1) -- of requests that were cut short
redis.call('ZREMRANGEBYSCORE', KEYS[4], 0, int_string(now - ARGV[7]))
if state.reference ~= ARGV[1] then return end
if ARGV[2] == '' then
  redis.call('SET', KEYS[5], int_string(now), 'PX', ARGV[8])
  redis.call('HDEL', KEYS[1], 'load_error')
elseif now - (tonumber(redis.call('GET', KEYS[5])) or 0) > ARGV[8] / 3 then -- and no other scorer has it either
  redis.call('DEL', KEYS[5])
  redis.call('HSET', KEYS[1], 'load_error', ARGV[2])
end
