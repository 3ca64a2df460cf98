-- Takes or renews a place. Holders are scored by when their lease ends, on Redis' own clock.
local holders, holder, places, lease = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

redis.call('ZREMRANGEBYSCORE', holders, '-inf', now)
if not redis.call('ZSCORE', holders, holder) and redis.call('ZCARD', holders) >= places then
  return 0
end
redis.call('ZADD', holders, now + lease, holder)
if redis.call('PTTL', holders) < lease then
  redis.call('PEXPIRE', holders, lease)
end
return 1
