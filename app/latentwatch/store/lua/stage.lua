-- stage: put aside some chunks of a large request. Redis serves others in between, and `append` only has to name them.
-- KEYS     1 state, 2 staged chunks, 3 their order (minus the time in ms; once appended, the id in the rows' stream)
-- ARGV     1 most unscored bytes, then for each chunk: its name, the chunk
-- Returns  1 staged; 0 the backlog is full, and nothing changed
if is_backlogged(read_state(), ARGV[1]) then return 0 end
for i = 2, #ARGV, 2 do
  redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1])
  redis.call('ZADD', KEYS[3], whole(-now_ms()), ARGV[i])
end
return 1
