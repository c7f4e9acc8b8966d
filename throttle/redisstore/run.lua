-- Reads each group of ops from the request, and runs it.
do
  local layouts, length = {}, #request
  while cursor <= length do
    local verb, groupFlags, groupAhead, groupArgument, unit, layoutID, ruleCount, unitCount, scopes, opCount, position = read('<dddddddddd', request, cursor)
    local groupLayout = layouts[layoutID] or {}
    for _ = 1, ruleCount do
      local r = {read('<dddddddddddd', request, position)}
      local all = groupLayout[r[SCOPE] + 1] or {}
      position = r[UNITS]
      groupLayout[r[SCOPE] + 1], all[#all + 1] = all, r
    end
    local units = {read('<' .. rep('d', unitCount), request, position)}
    local numbers = opCount * (1 + scopes)
    ops = {read('<' .. rep('d', numbers), request, units[unitCount + 1])}
    cursor = ops[numbers + 1]
    ops[numbers + 1], units[unitCount + 1], layouts[layoutID] = nil, nil, groupLayout
    flags, ahead, argument, layout = groupFlags, groupAhead, groupArgument, groupLayout

    for scope = 1, #layout do
      local all, configured = layout[scope], {}
      for i = 1, #all do
        local r = all[i]
        r[UNITS] = units[r[UNIT]] or 0
        if r[N] > 0 and (r[KIND] ~= SLOTS or r[UNITS] ~= 0) then configured[#configured + 1] = r[READY] and r or equip(r, 0) end
      end
      all.configured = configured
    end
    if verb == TAKE then
      take()
    else
      for op = 1, numbers, 1 + scopes do
        apply(verb, op, unit, units)
        opTag = opTag + PER_OP
      end
    end
  end
end
