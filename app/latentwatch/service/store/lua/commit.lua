-- commit: save verdicts, alarm state, incidents and their events, and end the claim, as one step.
-- KEYS     1 state, 2 rows, 3 windows, 4 history, 5 incidents, 6 events, 7 claims, 8 verdicts that wait,
--          9 staged chunks, 10 their order
-- ARGV     1 epoch, 2 first window, 3 fence, 4 reference, 5 alarm state, 6 latest judged window or "",
--          7 windows parked, 8 rows kept, 9 bytes kept, 10 ms kept, 11 verdicts kept, 12 incidents kept,
--          13 events kept, 14 incidents opened, 15 number of verdicts, the verdicts,
--          then for each change: the window that opened the incident, the incident, the event
-- Returns  1 committed; 0 the claim has passed to another scorer, or Redis was emptied, and nothing changed
local state, count, claim = read_state(), tonumber(ARGV[15]), redis.call('HGET', KEYS[7], ARGV[2])
local fence = count == 0 and state.fence or claim and cjson.decode(claim).fence
if state.epoch ~= ARGV[1] or fence ~= tonumber(ARGV[3]) or state.scored ~= tonumber(ARGV[2]) then return 0 end

allow_writes_when_oom()
if count > 0 then
  redis.call('HDEL', KEYS[7], ARGV[2])
  redis.call('HDEL', KEYS[8], ARGV[2])
elseif claim then -- its holder has an alarm state that is now out of date
  local lapsed = cjson.decode(claim)
  lapsed.fence, lapsed.ends_ms = 0, 0
  redis.call('HSET', KEYS[7], ARGV[2], cjson.encode(lapsed))
end
for i = 16, 15 + count do
  redis.call('LPUSH', KEYS[4], ARGV[i])
end
redis.call('LTRIM', KEYS[4], 0, ARGV[11] - 1)
for i = 16 + count, #ARGV, 3 do
  redis.call('ZREMRANGEBYSCORE', KEYS[5], ARGV[i], ARGV[i])
  redis.call('ZADD', KEYS[5], ARGV[i], ARGV[i + 1])
  redis.call('ZREMRANGEBYRANK', KEYS[5], 0, -ARGV[12] - 1)
  state.events = state.events + 1
  redis.call('XADD', KEYS[6], 'MAXLEN', ARGV[13], int_string(state.events) .. '-0', 'event', ARGV[i + 2])
end
if ARGV[14] ~= '0' then redis.call('HINCRBY', KEYS[1], 'incidents', ARGV[14]) end
if count > 0 then
  state.scored = ARGV[2] + count
  local last = entry_fields(redis.call('XRANGE', KEYS[3], int_string(state.scored), int_string(state.scored))[1])
  state.scored_rows, state.scored_bytes = tonumber(last.stop), tonumber(last.bytes)
end
state.fence = state.fence + 1
save(state, 'scored', 'scored_rows', 'scored_bytes', 'events', 'fence')
redis.call('HSET', KEYS[1], 'alarm', ARGV[5], 'alarm_reference', ARGV[4])
if state.alarm_reference ~= ARGV[4] then redis.call('HDEL', KEYS[1], 'latest', 'last_parked') end
if ARGV[6] ~= '' then redis.call('HSET', KEYS[1], 'latest', ARGV[6]) end
if ARGV[7] ~= '0' then
  redis.call('HINCRBY', KEYS[1], 'parked', ARGV[7])
  redis.call('HSET', KEYS[1], 'last_parked', cjson.encode({window = state.scored - 1, time = now_ms() / 1000}))
end
drop_old(KEYS[2], KEYS[3], state, tonumber(ARGV[8]), tonumber(ARGV[9]), tonumber(ARGV[10]))
return 1
