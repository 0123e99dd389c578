-- hold: renew a claim or release it. It may leave its verdicts for the scorer that commits the windows before it.
-- KEYS     1 state, 2 claims, 3 verdicts that wait
-- ARGV     1 epoch, 2 first window, 3 fence, 4 ms that it is to last, 5 the verdicts or ""
-- Returns  1 done; 0 the claim has passed to another scorer, and nothing changed
local stored = redis.call('HGET', KEYS[2], ARGV[2])
local claim = stored and cjson.decode(stored)
if read_state().epoch ~= ARGV[1] or not claim or claim.fence ~= tonumber(ARGV[3]) then return 0 end
allow_writes_when_oom()
claim.ends_ms = now_ms() + ARGV[4]
if ARGV[5] ~= '' then
  claim.tries = 0
  redis.call('HSET', KEYS[3], ARGV[2], ARGV[5])
end
redis.call('HSET', KEYS[2], ARGV[2], cjson.encode(claim))
return 1
