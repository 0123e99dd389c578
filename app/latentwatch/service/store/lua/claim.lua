-- Lease a range of unscored windows to a scorer. They stay in place until `commit`, so its death loses nothing.
-- Claims, and verdicts that wait for earlier ones, are stored under the number of their first window.
-- Returns names and values in turn (see `reply`), with no windows if all are scored. Returns nothing if the monitor is
-- gone, or if other scorers hold all its unscored windows. The rule's state is left out if the scorer has it already.
local _, windows_key, claims_key, verdicts_key, rows_key = unpack(KEYS)
local most_windows, most_bytes, lease_ms, most_claims, split_after, few_bytes, known_rule_id = unpack(ARGV)
local state, now = read_state(), now_ms()
if not state.reference then return false end

-- Return the chunks of the windows if few rows are waiting. That saves a call, but Lua is slow to pass on many bytes.
local function few_chunks(windows)
  if #windows == 0 or state.bytes - state.scored_bytes > tonumber(few_bytes) then return false end
  local start, through = entry_fields(windows[1]).start, entry_fields(windows[#windows]).through
  return redis.call('XRANGE', rows_key, int_string(start + 1), through)
end

local function reply(first, windows, tries)
  local is_next = first == state.scored -- Only the claim that commits next needs the alarm state.
  local is_known = known_rule_id ~= '' and redis.call('HGET', STATE, 'rule_id') == known_rule_id
  return {
    'first', first, 'windows', windows, 'tries', tries, 'fence', state.fence, 'epoch', state.epoch, 'now_ms', now,
    'served', state.reference, 'alarm_reference', state.alarm_reference,
    'learned_rows', read_json('learned_rows') or 0,
    'alarm', is_next and (redis.call('HGET', STATE, 'alarm') or '{}'),
    'is_known', is_known and 1, 'rule_state', is_next and not is_known and redis.call('HGET', STATE, 'rule_state'),
    'has_performance_incident', is_next and redis.call('HEXISTS', STATE, 'performance_incidents'),
    'verdicts', redis.call('HGET', verdicts_key, int_string(first)),
    'chunks', few_chunks(windows),
  }
end

local function lease(first, windows, tries)
  state.fence = state.fence + 1
  save(state, 'fence', 'claimed')
  local claim = {stop = first + #windows, fence = state.fence, ends_ms = now + lease_ms, tries = tries}
  redis.call('HSET', claims_key, int_string(first), cjson.encode(claim))
  return reply(first, windows, tries)
end

local function has_verdicts(first) return redis.call('HEXISTS', verdicts_key, int_string(first)) == 1 end

if state.scored == state.windows then return reply(state.scored, {}, 1) end

local claims, first, expired = 0, math.huge, nil
for field, text in pairs(by_name(redis.call('HGETALL', claims_key))) do
  local at, claim = tonumber(field), cjson.decode(text)
  claims = claims + 1
  if claim.ends_ms <= now and at < first and (at == state.scored or not has_verdicts(at)) then
    first, expired = at, claim
  end
end

if expired then
  allow_writes_when_oom()
  local stop, tries = expired.stop, expired.tries
  if tries >= tonumber(split_after) and stop > first + 1 and not has_verdicts(first) then
    -- Go on one window at a time, to find the one that makes scorers fail.
    local rest = {stop = stop, fence = 0, ends_ms = 0, tries = stop > first + 2 and tries or 0}
    redis.call('HSET', claims_key, int_string(first + 1), cjson.encode(rest))
    stop, tries = first + 1, 0
  end
  return lease(first, redis.call('XRANGE', windows_key, int_string(first + 1), int_string(stop)), tries + 1)
end

if state.claimed == state.windows or claims >= tonumber(most_claims) then return false end
local windows, head = {}, nil
for i, entry in ipairs(redis.call('XRANGE', windows_key, int_string(state.claimed + 1), '+', 'COUNT', most_windows)) do
  local window = entry_fields(entry)
  head = head or window
  if window.reference ~= head.reference or window.bytes - head.bytes > tonumber(most_bytes) then break end
  windows[i] = entry
end
allow_writes_when_oom()
state.claimed = state.claimed + #windows
return lease(state.claimed - #windows, windows, 1)
