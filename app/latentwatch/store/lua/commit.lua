-- commit: save verdicts, alarm state, incidents and their events, and drop the scored rows, as one step.
-- KEYS     1 state, 2 rows, 3 windows, 4 history, 5 incidents, 6 events
-- ARGV     1 epoch, 2 first window, 3 rows scored afterwards, 4 alarm state, 5 latest judged window or "",
--          6 verdicts kept, 7 incidents and events kept, 8 number of verdicts, the verdicts,
--          then for each change: the window that opened the incident, the incident, the event
-- Returns  1 committed; 0 another scorer got there first, or Redis was emptied, and nothing changed
local state = read_state()
if redis.call('HGET', KEYS[1], 'epoch') ~= ARGV[1] or state.scored ~= tonumber(ARGV[2]) then return 0 end

-- Freeing memory comes first, which lets the rest run in a Redis that is full.
local count = tonumber(ARGV[8])
redis.call('XTRIM', KEYS[3], 'MINID', whole(state.scored + count + 1))
redis.call('XTRIM', KEYS[2], 'MINID', whole(ARGV[3] + 1))
for i = 9, 8 + count do
  redis.call('LPUSH', KEYS[4], ARGV[i])
end
redis.call('LTRIM', KEYS[4], 0, ARGV[6] - 1)
for i = 9 + count, #ARGV, 3 do
  redis.call('ZREMRANGEBYSCORE', KEYS[5], ARGV[i], ARGV[i])
  redis.call('ZADD', KEYS[5], ARGV[i], ARGV[i + 1])
  redis.call('ZREMRANGEBYRANK', KEYS[5], 0, -ARGV[7] - 1)
  state.events = state.events + 1
  redis.call('XADD', KEYS[6], 'MAXLEN', ARGV[7], whole(state.events) .. '-0', 'event', ARGV[i + 2])
end
redis.call('HSET', KEYS[1], 'scored', whole(state.scored + count), 'scored_rows', ARGV[3], 'alarm', ARGV[4],
  'events', whole(state.events))
if ARGV[5] ~= '' then redis.call('HSET', KEYS[1], 'latest', ARGV[5]) end
return 1
