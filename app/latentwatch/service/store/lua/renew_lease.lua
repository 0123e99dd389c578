-- Make a claim last `lease_ms` from now; 0 releases it. `verdicts`, unless "", are saved for the scorer that commits
-- the windows before them. Returns 1, or 0 with nothing changed if the claim has passed to another scorer.
-- If `is_untried` is "1", the claim does not count as a try.
local _, claims_key, verdicts_key = unpack(KEYS)
local epoch, first, fence, lease_ms, verdicts, is_untried = unpack(ARGV)
local claim = read_json(first, claims_key)
if read_state().epoch ~= epoch or not claim or claim.fence ~= tonumber(fence) then return 0 end
allow_writes_when_oom()
claim.ends_ms = now_ms() + lease_ms
if is_untried == '1' then claim.tries = math.max(0, claim.tries - 1) end
if verdicts ~= '' then
  claim.tries = 0
  redis.call('HSET', verdicts_key, first, verdicts)
end
redis.call('HSET', claims_key, first, cjson.encode(claim))
return 1
