-- Trees, sorting and strings, `rounds` times.
local rounds = ...

local function tree(depth)
  if depth == 0 then return {} end
  return { tree(depth - 1), tree(depth - 1) }
end

local function size(node)
  return node[1] and 1 + size(node[1]) + size(node[2]) or 1
end

local total, state = 0, 1
for _ = 1, rounds do
  total = total + size(tree(9))
  local words = {}
  for i = 1, 300 do
    state = (state * 1103515245 + 12345) % 2147483648
    words[i] = string.format("w%x", state % 4096)
  end
  table.sort(words, function(a, b) return a > b end)
  for digits in table.concat(words, " "):gmatch("%d+") do
    total = total + #digits
  end
  for i = 1, 3000 do
    total = total + math.floor(math.sqrt(i)) % 3
  end
end
print(total)
