-- Serve a reference from the next row on. The open window is closed, so that each window has one reference.
-- `token` is that of the deployment which this completes, and `done` is its final record. Both are "" for a first one.
-- Returns 1, or 0 with nothing changed if the deployment was superseded, or if a first reference comes too late.
local _, windows_key, manifest_key = unpack(KEYS)
local version, layout, window_rows, segment, most_bytes, manifest, learned_rows, token, done = unpack(ARGV)
local state, now, deployment = read_state(), now_ms(), read_json('change')
if token == '' and state.reference then return 0 end
if token ~= '' and not (deployment and deployment.token == token) then return 0 end

allow_writes_when_oom()
if token ~= '' then set_fields('change', done) end
redis.call('SET', manifest_key, manifest)
if state.reference == version then return 1 end
-- Rows that are too few to judge go on waiting, if the new reference can read them.
local pending, same_rows = state.rows - state.cut_rows, state.layout == layout and state.segment == tonumber(segment)
local may_wait = same_rows and pending < state.fewest_rows
if pending > 0 and not may_wait then close_window(windows_key, state, state.rows, now) end
if not state.reference then
  set_fields('format', FORMAT, 'epoch', state.epoch or int_string(now), 'alarm_reference', version)
end
if redis.call('HEXISTS', STATE, 'join_due') == 1 then set_fields('join_due', 1) end -- The model may be another.
if learned_rows ~= '0' then set_fields('learned_rows', learned_rows) end
if state.layout ~= layout then set_fields('layout', layout, 'layout_from', int_string(state.rows)) end
set_fields('reference', version, 'window_rows', window_rows, 'segment', segment, 'most_bytes', most_bytes,
  'reference_from', int_string(state.cut_rows))
redis.call('HDEL', STATE, 'fewest_rows', 'load_error', 'folder_error', 'missing_column_fault', 'extra_columns_fault',
  'rejected_fault')
return 1
