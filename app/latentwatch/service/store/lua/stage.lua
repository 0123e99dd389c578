-- Store some chunks of a large request in advance, so that Redis can serve others in between. `append` then only names
-- them. After the named arguments come each chunk's name and bytes. A chunk's order is minus the time in ms until it
-- is appended. Returns "staged". Otherwise it stores no chunk, and returns "backlog" or a result of `memory_refusal`.
local _, staged_key, staged_order_key = unpack(KEYS)
local backlog_limit, remaining_bytes = unpack(ARGV, 1, 2)
local state, memory = read_state(), read_memory()
if waiting_bytes(state) >= tonumber(backlog_limit) then return 'backlog' end
local refusal = memory and memory_refusal(memory, state, tonumber(remaining_bytes))
if refusal then return refusal end
for i = 3, #ARGV, 2 do
  redis.call('HSET', staged_key, ARGV[i], ARGV[i + 1])
  redis.call('ZADD', staged_order_key, int_string(-now_ms()), ARGV[i])
end
return 'staged'
