-- claim: lease a range of unscored windows to a scorer. They stay in place until `commit`, so its death loses nothing.
-- KEYS     1 state, 2 windows, 3 claims (by first window), 4 verdicts that wait for earlier ones (by first window)
-- ARGV     1 most windows, 2 most bytes, 3 lease in ms, 4 most claims, 5 tries after which a range is split
-- Returns  names and values in turn (see `reply`). If no window is unscored, the reply has none and nothing changes.
--          Returns nothing if the monitor is gone, or if other scorers hold all its unscored windows.
local state, now = read_state(), now_ms()
if not state.reference then return false end

local function reply(first, windows, tries)
  return {
    'first', first, 'windows', windows, 'tries', tries, 'fence', state.fence, 'epoch', state.epoch, 'now_ms', now,
    'served', state.reference, 'alarm_reference', state.alarm_reference,
    'learned_rows', tonumber(redis.call('HGET', KEYS[1], 'learned_rows')) or 0,
    'alarm', first == state.scored and (redis.call('HGET', KEYS[1], 'alarm') or '{}'), -- only for the next in line
    'verdicts', redis.call('HGET', KEYS[4], int_string(first)),
  }
end

local function lease(first, windows, tries)
  state.fence = state.fence + 1
  save(state, 'fence', 'claimed')
  local claim = {stop = first + #windows, fence = state.fence, ends_ms = now + ARGV[3], tries = tries}
  redis.call('HSET', KEYS[3], int_string(first), cjson.encode(claim))
  return reply(first, windows, tries)
end

if state.scored == state.windows then return reply(state.scored, {}, 1) end

local claims, first, lapsed = 0, math.huge, nil
for field, text in pairs(by_name(redis.call('HGETALL', KEYS[3]))) do
  local at, claim = tonumber(field), cjson.decode(text)
  claims = claims + 1
  if claim.ends_ms <= now and at < first and (at == state.scored or redis.call('HEXISTS', KEYS[4], field) == 0) then
    first, lapsed = at, claim
  end
end

if lapsed then
  allow_writes_when_oom()
  local stop, tries = lapsed.stop, lapsed.tries
  if tries >= tonumber(ARGV[5]) and stop > first + 1 and redis.call('HEXISTS', KEYS[4], int_string(first)) == 0 then
    -- Go on one window at a time, to find the one that makes scorers fail.
    local rest = {stop = stop, fence = 0, ends_ms = 0, tries = stop > first + 2 and tries or 0}
    redis.call('HSET', KEYS[3], int_string(first + 1), cjson.encode(rest))
    stop, tries = first + 1, 0
  end
  return lease(first, redis.call('XRANGE', KEYS[2], int_string(first + 1), int_string(stop)), tries + 1)
end

if state.claimed == state.windows or claims >= tonumber(ARGV[4]) then return false end
local windows, head = {}, nil
for i, entry in ipairs(redis.call('XRANGE', KEYS[2], int_string(state.claimed + 1), '+', 'COUNT', ARGV[1])) do
  local window = entry_fields(entry)
  head = head or window
  if window.reference ~= head.reference or window.bytes - head.bytes > tonumber(ARGV[2]) then break end
  windows[i] = entry
end
allow_writes_when_oom()
state.claimed = state.claimed + #windows
return lease(state.claimed - #windows, windows, 1)
