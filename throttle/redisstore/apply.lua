-- The twin of the engine's apply.go. A state is {format, gate, meters...}, and an op is
-- {verb, flags, count, ahead, at, unit, shape, units, keys, gate}.
local TAKE, ADJUST, HOLD, REPORT, READ, SWAP, CLEAR = 1, 2, 3, 4, 5, 6, 7
local PAUSED, PROBING = -1, -2
local BLANK = {8, 6, 6, 4, 5, 6}
local ops, shapes = cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
local states, dirty, blocked, links, formats = {}, {}, {}, {}, {}
local out, size = {now}, 1

stored[#KEYS + 1] = ARGV[6] ~= '' and ARGV[6]
for i = 1, #KEYS + 1 do
  local text = stored[i]
  if text and text:sub(1, 4) ~= '[1,[' then
    return redis.error_reply((text:find('^%[%d+,') and 'PACELINE_NEWER ' or 'PACELINE_CORRUPT ') .. (KEYS[i] or ''))
  end
  local s = text and cjson.decode(text) or {1, {}}
  if s[2][2] and s[2][2] <= now then s[2] = {} end
  states[i] = s
end

local function put(value)
  size = size + 1
  out[size] = value
end

-- Lua's own conversion keeps only 14 digits.
local function list(numbers)
  local count = #numbers
  if count == 0 then return '[]' end
  formats[count] = formats[count] or '[' .. string.rep('%d,', count - 1) .. '%d]'
  return format(formats[count], unpack(numbers))
end

local function encode(s)
  local text, expires = '[1,' .. list(s[2]), s[2][2] or 0
  for i = 3, #s do
    if s[i][EXPIRES] > now then text, expires = text .. ',' .. list(s[i]), max(expires, s[i][EXPIRES]) end
  end
  return text .. ']', expires
end

local function claimed(rules, m)
  for _, r in ipairs(rules) do
    if r[2] == m[1] and r[5] == m[2] then return true end
  end
end

local function meter(key, rules, r, create)
  local s, found = states[key], nil
  for i = 3, #s do
    if s[i][1] == r[2] and s[i][2] == r[5] then
      found = s[i]
      break
    end
  end
  if not found or found[EXPIRES] <= now then
    for i = 3, #s do
      local m = s[i]
      if m[1] == r[2] and m[EXPIRES] > now and not claimed(rules, m) then
        if found then found[2] = m[2] end
        m[2] = r[5]
        found, dirty[key] = m, true
        break
      end
    end
  end
  local blank = BLANK[r[1]]
  if found and found[EXPIRES] > now and #found >= blank then return found end
  if r[1] == BUDGET and not create then return nil end
  if not found then
    found = {r[2], r[5]}
    s[#s + 1] = found
  end
  for i = #found, blank + 1, -1 do found[i] = nil end
  for i = EXPIRES, blank do found[i] = 0 end
  return found
end

local function pace(g, n, period)
  if g[8] > now then n, period = g[6], g[7] end
  if g[11] > now then
    local x = max(0, now - g[12]) / g[13]
    local slow = g[9] * (1 + x * x * x * x)
    if n == 0 or slow * period < n * g[10] then return slow, g[10] end
  end
  return n, period
end

local function bind(op)
  local count, shape = 0, shapes[op[7]]
  for scope = 1, #shape do
    local rules, key = shape[scope], op[9][scope]
    local gate = states[key][2]
    for i = 1, #rules do
      local r = rules[i]
      local kind, n, period, units = r[1], r[4], r[5], op[8][r[3]]
      if kind == PACED and gate[1] then n, period = pace(gate, n, period) end
      local m = not (kind == PACED and n == 0 or kind == SLOTS and units == 0) and meter(key, rules, r)
      if m then
        count = count + 1
        local l = links[count]
        if l then
          l.rule, l.kind, l.m, l.n, l.period, l.units, l.scope, l.index, l.key = r, kind, m, n, period, units, scope - 1, i - 1, key
        else
          links[count] = {rule = r, kind = kind, m = m, n = n, period = period, units = units, scope = scope - 1, index = i - 1, key = key}
        end
        if kind == WINDOW or kind == SLOTS then prune(kind, m) end
      end
    end
  end
  return count
end

local function describe(op, count)
  local fewest, tightest, left, marks = nil, nil, 0, size + 1
  put(0)
  for i = 1, count do
    local l = links[i]
    if l.kind == BUDGET then
      out[marks] = out[marks] + 1
      put(l.rule[3] - 1)
      put(l.m[USED])
    end
    if op[2] % 4 >= 2 then
      local tokens = max(0, floor(room(l, now)))
      if not fewest or tokens / max(1, l.units) < fewest then fewest, tightest, left = tokens / max(1, l.units), l, tokens end
    end
  end
  if op[2] % 4 < 2 then return end
  put(tightest and left or -1)
  if tightest then
    put(max(0, tightest.m[tightest.kind == PACED and FREE or EXPIRES] - now))
    put(tightest.scope)
    put(tightest.index)
  end
end

-- The shared wait and the own wait: {at, scope, rule, step}.
local shared, own = {0, 0, 0, 0}, {0, 0, 0, 0}

local function waits(op, count, horizon)
  shared[1], shared[2], shared[3], shared[4], own[1], own[2], own[3], own[4] = now + op[5], 0, 0, 0, now, 0, 0, 0
  for i = 1, count do
    local l = links[i]
    local t, w, m = ready(l), l.scope == 0 and shared or own, l.m
    if l.kind == SLOTS and room(l, now) < 1 then
      t = horizon + 1
      if op[2] >= 8 then
        if m[NEXT_UNTIL] <= now or m[NEXT_HOLDER] == holder then
          m[NEXT_HOLDER], m[NEXT_UNTIL], m[EXPIRES] = holder, now + 2e5, max(m[EXPIRES], now + 2e5)
        end
        dirty[l.key] = true
      end
    end
    if t > w[1] then
      w[1], w[2], w[3], w[4] = t, l.scope, l.index, l.kind <= SMOOTH and floor(l.units * l.period / l.n) or 0
    end
  end
  for scope = 1, #op[9] do
    local g, w = states[op[9][scope]][2], scope == 1 and shared or own
    if g[1] and not (g[4] > now and g[5] == holder and op[2] % 8 >= 4) then
      if g[3] > now then
        w[1], w[2], w[3], w[4] = max(w[1], g[3]), scope - 1, PAUSED, 0
      elseif g[4] > now and w[3] ~= PAUSED then
        w[2], w[3], w[4] = scope - 1, PROBING, 0
      end
    end
  end
end

-- Replies with the outcome, the runs, the waits if there are any, the marks and the details.
local function take(op)
  local queued, keys = op[2] % 2 == 1, op[9]
  for scope = 1, queued and #keys or 0 do
    if blocked[keys[scope]] then
      put(3)
      return put(scope - 1)
    end
  end
  local count, horizon, pushes, left, head = bind(op), now + op[4], false, op[3], size + 1
  put(0)
  put(0)
  for i = 1, count do
    local l = links[i]
    pushes = pushes or l.scope == 0 and l.kind == PACED
    if l.kind == SLOTS and l.m[NEXT_UNTIL] > now and l.m[NEXT_HOLDER] ~= holder then l.n = l.n - 1 end
  end
  while left > 0 do
    waits(op, count, horizon)
    local ownHorizon = pushes and min(horizon, max(shared[1], now + 1e4)) or horizon
    if shared[3] < 0 or own[3] < 0 or shared[1] > horizon or own[1] > ownHorizon then
      local owns = shared[3] >= 0 and (own[3] < 0 or own[1] > max(ownHorizon, shared[1]))
      out[head] = owns and 2 or 1
      if queued then blocked[keys[(owns and own or shared)[2] + 1]] = true end
      shared[1], own[1] = shared[1] - now, own[1] - now
      for i = 1, 4 do put(shared[i]) end
      for i = 1, 4 do put(own[i]) end
      put(ownHorizon - now)
      break
    end
    local t, run = max(shared[1], own[1]), left
    for i = 1, count do
      local l = links[i]
      if run > 1 and l.units > 0 then run = max(1, min(run, floor(room(l, t) / l.units))) end
    end
    for i = 1, count do
      local l = links[i]
      if l.units ~= 0 then
        if l.kind == SLOTS then slotsSet(l, run, true) else book(l, t, run * l.units) end
        dirty[l.key] = true
      end
    end
    out[head + 1], left = out[head + 1] + 1, left - run
    put(t - now)
    put(run)
  end
  describe(op, count)
end

local function adjust(op)
  for i = 1, bind(op) do
    local l = links[i]
    local units = l.units
    l.units = 1
    if units ~= 0 and l.kind ~= SLOTS and l.kind ~= BUDGET then
      if units < 0 then
        refund(l, op[5], -units)
      else
        book(l, l.kind == WINDOW and op[5] + l.period > now and op[5] or now, units)
      end
      dirty[l.key] = true
    end
  end
end

-- Replies only to a swap.
local function change(op, key)
  local verb, s = op[1], states[key]
  if verb == HOLD then
    for i = 1, bind(op) do slotsSet(links[i], op[3]) end
  elseif verb == REPORT then
    local rules = shapes[op[7]][1]
    for _, r in ipairs(rules) do
      if r[1] == BUDGET and r[3] == op[6] then
        local m = meter(key, rules, r, true)
        local mark = min(op[5], m[USED])
        if mark >= m[AT] then m[AT], m[CEILING], m[EXPIRES] = mark, mark + op[3], now + op[4] end
      end
    end
  elseif verb == SWAP then
    if s[2][1] and s[2][1] ~= op[5] then return put(4) end
    s[2] = op[10][2] > now and op[10] or {}
    put(0)
  elseif verb == CLEAR then
    for i = #s, 3, -1 do
      if s[i][1] ~= op[5] then table.remove(s, i) end
    end
  else
    s[2] = {0, now + op[4], now + op[4], 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
  end
  dirty[key] = true
end

for i = 1, #ops do
  local op = ops[i]
  if op[1] == TAKE then
    take(op)
  elseif op[1] == ADJUST then
    adjust(op)
  elseif op[1] == READ then
    put((encode(states[op[9][1]])))
  else
    change(op, op[9][1])
  end
end

for i = 1, #KEYS do
  if dirty[i] then
    local text, expires = encode(states[i])
    if expires > now then
      redis.call('SET', KEYS[i], text, 'PX', format('%d', ceil((expires - now) / 1e3) + idle))
    elseif stored[i] then
      redis.call('DEL', KEYS[i])
    end
  end
end
return out
