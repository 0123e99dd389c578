-- stage: put aside some chunks of a large request. Redis serves others in between, and `append` only has to name them.
-- KEYS     1 state, 2 staged chunks, 3 their order (minus the time in ms; once appended, the id in the rows' stream)
-- ARGV     1 most unscored bytes, 2 the request's bytes that are not staged yet, then for each chunk: its name, the chunk
-- Returns  "staged"; or, with nothing changed: "backlog", or a result of `memory_refusal`
local state, memory = read_state(), read_memory()
if is_backlogged(state, ARGV[1]) then return 'backlog' end
local refusal = memory and memory_refusal(memory, state, tonumber(ARGV[2]))
if refusal then return refusal end
for i = 3, #ARGV, 2 do
  redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1])
  redis.call('ZADD', KEYS[3], int_string(-now_ms()), ARGV[i])
end
return 'staged'
