-- activate: serve a reference from the next row on. The open window closes, so that each belongs to one reference.
-- KEYS     1 state, 2 windows, 3 the served manifest
-- ARGV     1 version, 2 layout, 3 rows per window, 4 rows per segment, 5 the manifest, 6 rows learned from, or 0,
--          7 the token of the deployment that this completes, or "" for a monitor's first reference,
--          8 that deployment, marked as done
-- Returns  1 it is served; 0 the deployment was superseded, or there is a reference already, and nothing changed
local state, now, deployment = read_state(), now_ms(), read_json('change')
if ARGV[7] == '' and state.reference then return 0 end
if ARGV[7] ~= '' and not (deployment and deployment.token == ARGV[7]) then return 0 end

allow_writes_when_oom()
if ARGV[7] ~= '' then redis.call('HSET', KEYS[1], 'change', ARGV[8]) end
redis.call('SET', KEYS[3], ARGV[5])
if state.reference == ARGV[1] then return 1 end
-- Rows that are too few to judge go on waiting, if the new reference can read them.
local pending, same_rows = state.rows - state.cut_rows, state.layout == ARGV[2] and state.segment == tonumber(ARGV[4])
if pending > 0 and not (same_rows and pending < state.fewest_rows) then close_window(KEYS[2], state, state.rows, now) end
if not state.reference then
  redis.call('HSET', KEYS[1], 'format', FORMAT, 'epoch', state.epoch or int_string(now), 'alarm_reference', ARGV[1])
end
if ARGV[6] ~= '0' then redis.call('HSET', KEYS[1], 'learned_rows', ARGV[6]) end
if state.layout ~= ARGV[2] then redis.call('HSET', KEYS[1], 'layout', ARGV[2], 'layout_from', int_string(state.rows)) end
redis.call('HSET', KEYS[1], 'reference', ARGV[1], 'window_rows', ARGV[3], 'segment', ARGV[4],
  'reference_from', int_string(state.cut_rows))
redis.call('HDEL', KEYS[1], 'fewest_rows', 'load_error', 'folder_error', 'missing_column_fault', 'extra_columns_fault',
  'rejected_fault')
return 1
