-- A short cut for the commonest batch: single requests against one refilling bucket, with no pause or
-- budget on any key, each op granted whole at once or refused without waiting. It gives the answers
-- that apply.lua would, and leaves any other batch to it.
-- ARGV[7] is {paced, family, n, period, burst, scope, index, detail, shared key}, then a key, a count
-- and whether it waits, for each op.
local function quick(q)
  local paced, n, period, burst, scope, index, detail = q[1] == 1, q[3], q[4], q[5], q[6], q[7], q[8] == 1
  if stored[q[9]] then return end
  local head = format('[1,[],[%d,%d,', q[2], period)
  local slack = paced and burst * n * 1e6 / period
  local out, size, texts, lives = {now}, 1, {}, {}
  local match, call, usualText, usualLife = string.match, redis.call, nil, nil
  for i = 10, #q, 3 do
    local key, count = q[i], q[i + 1]
    local text, at, used, free, tail = texts[key] or stored[key], 0, 0, 0, paced and ',0,0' or ''
    local expires = text and match(text, '^%[1,%[%],%[%d+,%d+,(%d+)[,%d]*%]%]$')
    if text and not expires then return end
    local full = not text or expires + 0 <= now
    if not full then
      local start, a, u, f, rest = match(text, '^(%[1,%[%],%[%d+,%d+,)%d+,(%d+),(%d+),(%d+)([,%d]*)')
      if start ~= head then return end
      at, used, free, tail = a + 0, u + 0, f + 0, rest
    end
    if at > now then return end
    local owed = now < free and max(0, used - floor((now - at) * n * 1e6 / period)) or 0
    local ready = owed > 0 and min(free, at + ceil((used - (slack or (burst - 1) * 1e6)) * period / (n * 1e6))) or now
    if ready > now then
      if q[i + 2] == 1 then return end
      for j = 1, 12 do out[size + j] = 0 end
      local wait = size + (scope == 0 and 3 or 7)
      out[size + 1], out[wait], out[wait + 1], out[wait + 2], out[wait + 3] = scope == 0 and 1 or 2, ready - now, scope, index, floor(period / n)
      size = size + 12
    else
      if count > 1 and count > (paced and floor((slack - owed) / 1e6) + 1 or floor(burst - owed / 1e6)) then return end
      owed = owed + count * 1e6
      free = now + ceil(owed * period / (n * 1e6))
      if owed > 4e18 or free > 8e15 then return end
      -- Most keys are full and are asked for one token, so they all get one state.
      if full and count == 1 and usualText then
        texts[key], lives[key] = usualText, usualLife
      else
        expires = free + (paced and period or 0)
        texts[key], lives[key] = format('%s%d,%d,%d,%d%s]]', head, expires, now, owed, free, tail), format('%d', ceil((expires - now) / 1e3) + idle)
        if full and count == 1 then usualText, usualLife = texts[key], lives[key] end
      end
      out[size + 1], out[size + 2], out[size + 3], out[size + 4], out[size + 5] = 0, 1, 0, count, 0
      size = size + 5
    end
    if detail then
      out[size + 1] = max(0, paced and floor((slack - owed) / 1e6) + 1 or floor(burst - owed / 1e6))
      out[size + 2], out[size + 3], out[size + 4] = max(0, free - now), scope, index
      size = size + 4
    end
  end
  for key, text in pairs(texts) do call('SET', KEYS[key], text, 'PX', lives[key]) end
  return out
end

local answer = ARGV[7] ~= '' and quick(cjson.decode(ARGV[7]))
if answer then return answer end
