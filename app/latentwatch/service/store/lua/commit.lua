-- Save verdicts, the alarm state, incidents and their events, and end the claim, all in one step. After the named
-- arguments come the verdicts. Then, for each chunk of predictions, come the number of rows up to its end and its bytes.
-- Then, for each changed incident, come its first window, its record and its event.
-- Returns 1, or 0 with nothing changed if the claim has passed to another scorer or Redis was emptied.
local _, rows_key, windows_key, history_key, incidents_key, events_key, claims_key, verdicts_key,
  predictions_key = unpack(KEYS)
local epoch, first, fence, reference, alarm, rule_state, latest_judged, parked, keep_rows, keep_bytes, keep_ms,
  verdicts_kept, incidents_kept, events_kept, incidents_opened, verdict_count, task, is_sample,
  chunk_count, unjudged, rule_id = unpack(ARGV, 1, 21)
local MOST_PREDICTION_BYTES = 64 * 1024 * 1024 -- Chosen by hand. Only a join that keeps failing lets so many wait.
local state, count, claim = read_state(), tonumber(verdict_count), read_json(first, claims_key)
local stored_fence = count == 0 and state.fence or claim and claim.fence
if state.epoch ~= epoch or stored_fence ~= tonumber(fence) or state.scored ~= tonumber(first) then return 0 end

allow_writes_when_oom()
if count > 0 then
  redis.call('HDEL', claims_key, first)
  redis.call('HDEL', verdicts_key, first)
elseif claim then -- End the claim, because its holder's alarm state is out of date from here on.
  claim.fence, claim.ends_ms = 0, 0
  redis.call('HSET', claims_key, first, cjson.encode(claim))
end
local first_chunk = 22 + count
local first_incident = first_chunk + 2 * chunk_count
for i = 22, first_chunk - 1 do redis.call('LPUSH', history_key, ARGV[i]) end
redis.call('LTRIM', history_key, 0, verdicts_kept - 1)
for i = first_chunk, first_incident - 1, 2 do
  if (tonumber(redis.call('HGET', STATE, 'prediction_bytes')) or 0) >= MOST_PREDICTION_BYTES then break end
  redis.call('XADD', predictions_key, ARGV[i] .. '-0', 'task', task, 'is_sample', is_sample, 'chunk', ARGV[i + 1])
  redis.call('HINCRBY', STATE, 'prediction_bytes', #ARGV[i + 1])
  set_fields('join_due', 1)
end
for i = first_incident, #ARGV, 3 do
  save_incident(incidents_key, incidents_kept, ARGV[i], ARGV[i + 1])
  add_event(events_key, events_kept, ARGV[i + 2])
end
if incidents_opened ~= '0' then redis.call('HINCRBY', STATE, 'incidents', incidents_opened) end
if count > 0 then
  state.scored = first + count
  local last = entry_fields(redis.call('XRANGE', windows_key, int_string(state.scored), int_string(state.scored))[1])
  state.scored_rows, state.scored_bytes = tonumber(last.stop), tonumber(last.bytes)
end
state.fence = state.fence + 1
save(state, 'scored', 'scored_rows', 'scored_bytes', 'fence')
set_fields('alarm', alarm, 'rule_state', rule_state, 'rule_id', rule_id, 'alarm_reference', reference)
if state.alarm_reference ~= reference then redis.call('HDEL', STATE, 'latest', 'last_parked') end
if latest_judged ~= '' then set_fields('latest', latest_judged) end
if unjudged ~= '0' then redis.call('HINCRBY', STATE, 'unjudged', unjudged) end
if parked ~= '0' then
  redis.call('HINCRBY', STATE, 'parked', parked)
  set_fields('last_parked', cjson.encode({window = state.scored - 1, time = now_ms() / 1000}))
end
drop_old(rows_key, windows_key, state, tonumber(keep_rows), tonumber(keep_bytes), tonumber(keep_ms))
return 1
