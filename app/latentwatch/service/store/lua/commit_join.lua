-- Save one step of the join: drop the labels and predictions that it took from their queues, and write the table, the
-- rule's state, the counts, the incidents and their events. So a crash can neither lose a label nor count it twice.
-- After the named arguments come the incidents, as in `commit`, and then the table's changed fields with their values.
-- Returns 1, or 0 with nothing changed if another scorer came first, the reference changed or Redis was emptied.
local _, table_key, labels_key, predictions_key, quality_key, incidents_key, events_key = unpack(KEYS)
local epoch, reference, token, is_fresh, labels_taken, rows_taken, bytes_taken, due, summary, open_incidents, point,
  is_new_point, points_kept, incidents_kept, events_kept, opened, incident_count = unpack(ARGV, 1, 17)
local state, first_field = read_state(), 18 + 3 * incident_count
if state.epoch ~= epoch or state.reference ~= reference then return 0 end
if (redis.call('HGET', table_key, 'token') or '') ~= token then return 0 end

allow_writes_when_oom()
if is_fresh == '1' then redis.call('UNLINK', table_key, quality_key) end
for i = first_field, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', table_key, ARGV[i])
  else
    redis.call('HSET', table_key, ARGV[i], ARGV[i + 1])
  end
end
if labels_taken ~= '0' then
  redis.call('XTRIM', labels_key, 'MINID', int_string(labels_taken + 1))
  set_fields('labels_taken', labels_taken)
end
if bytes_taken ~= '0' then
  redis.call('XTRIM', predictions_key, 'MINID', int_string(rows_taken + 1))
  redis.call('HINCRBY', STATE, 'prediction_bytes', int_string(-bytes_taken))
end
local is_waiting = redis.call('XLEN', labels_key) + redis.call('XLEN', predictions_key) > 0
set_fields('labels', summary, 'join_due', is_waiting and 1 or due)
if open_incidents == '[]' then
  redis.call('HDEL', STATE, 'performance_incidents')
elseif open_incidents ~= '' then
  set_fields('performance_incidents', open_incidents)
end
if point ~= '' then
  if is_new_point == '0' then redis.call('LPOP', quality_key) end
  redis.call('LPUSH', quality_key, point)
  redis.call('LTRIM', quality_key, 0, points_kept - 1)
end
for i = 18, first_field - 1, 3 do
  save_incident(incidents_key, incidents_kept, ARGV[i], ARGV[i + 1])
  add_event(events_key, events_kept, ARGV[i + 2])
end
if opened ~= '0' then redis.call('HINCRBY', STATE, 'incidents', opened) end
return 1
