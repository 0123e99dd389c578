-- Count a refused request, and keep its details. `cause` is "missing_column", "redis_full", or else "rejected".
local cause, details = unpack(ARGV)
local state = read_state()
allow_writes_when_oom()
redis.call('HINCRBY', STATE, cause == 'redis_full' and 'redis_full' or 'rejected', 1)
record_fault(cause == 'missing_column' and 'missing_column' or 'rejected', 1, state.requests, details)
if cause == 'missing_column' then
  redis.call('HINCRBY', STATE, 'missing_column', 1)
  set_fields('last_rejected', details)
end
