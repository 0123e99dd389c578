-- claim: lease a range of unscored windows to a scorer. They stay in place until `commit`, so its death loses nothing.
-- KEYS     1 state, 2 windows, 3 claims (by first window), 4 verdicts that wait for earlier ones (likewise)
-- ARGV     1 most windows, 2 most bytes, 3 lease in ms, 4 most claims
-- Returns  nothing, or {first, fence, epoch, time, reference, the alarm's reference, rows learned from, windows,
--          alarm state if every earlier window is committed, verdicts if they are already made, tries with this one}
local state, now = read_state(), now_ms()
if not state.reference or state.reference == LEARNING then return false end

local function grant(first, windows, reference, tries)
  state.fence = state.fence + 1
  save(state, 'fence', 'claimed')
  local f = redis.call('HMGET', KEYS[1], 'alarm', 'learned_rows')
  return {first, state.fence, state.epoch, now, reference, state.alarm_reference, tonumber(f[2]) or 0, windows,
    first == state.scored and (f[1] or '{}'), redis.call('HGET', KEYS[4], whole(first)), tries}
end

local function lease(first, windows, tries)
  local claim = {stop = first + #windows, fence = state.fence + 1, ends_ms = now + ARGV[3], tries = tries}
  redis.call('HSET', KEYS[3], whole(first), cjson.encode(claim))
  local reference = windows[1][2][12]
  return grant(first, windows, reference == LEARNING and state.reference or reference, tries)
end

local stored, first, lapsed = redis.call('HGETALL', KEYS[3]), math.huge, nil
for i = 1, #stored, 2 do
  local at, claim = tonumber(stored[i]), cjson.decode(stored[i + 1])
  if claim.ends_ms <= now and at < first and (at == state.scored or redis.call('HEXISTS', KEYS[4], stored[i]) == 0) then
    first, lapsed = at, claim
  end
end

if lapsed then
  ignore_full()
  local stop, tries = lapsed.stop, lapsed.tries
  if tries >= 2 and stop > first + 1 and redis.call('HEXISTS', KEYS[4], whole(first)) == 0 then
    -- Go on one window at a time, to find the one at fault.
    local rest = {stop = stop, fence = 0, ends_ms = 0, tries = stop > first + 2 and tries or 0}
    redis.call('HSET', KEYS[3], whole(first + 1), cjson.encode(rest))
    stop, tries = first + 1, 0
  end
  return lease(first, redis.call('XRANGE', KEYS[2], whole(first + 1), whole(stop)), tries + 1)
end

if state.claimed < state.windows and #stored / 2 < tonumber(ARGV[4]) then
  local windows = {}
  for i, window in ipairs(redis.call('XRANGE', KEYS[2], whole(state.claimed + 1), '+', 'COUNT', ARGV[1])) do
    if i > 1 and (window[2][12] ~= windows[1][2][12] or window[2][10] - windows[1][2][10] > tonumber(ARGV[2])) then
      break
    end
    windows[i] = window
  end
  ignore_full()
  state.claimed = state.claimed + #windows
  return lease(state.claimed - #windows, windows, 1)
end

-- A new reference ends the open incident, traffic or not.
if state.scored == state.windows and state.alarm_reference ~= state.reference then
  ignore_full()
  return grant(state.scored, {}, state.reference, 1)
end
return false
