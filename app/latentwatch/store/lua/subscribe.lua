-- subscribe: give a new receiver its place in the outbox, and let a known one retry at once.
-- KEYS     1 state, 2 the receiver's hash
local state = read_state()
-- Events alternate, so an odd count means an open incident. Its resolution must not arrive without its start.
redis.call('HSETNX', KEYS[2], 'cursor', whole(state.events - state.events % 2))
redis.call('HSET', KEYS[2], 'due_ms', 0)
