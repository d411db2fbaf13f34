-- Makes wrk play prepared requests. Its arguments are a folder and a mode.
--
-- Each thread reads the file in the folder that has its number: requests, each after a line that gives its length.
-- In mode "loop" they are sent round and round. In mode "once" each waits for the reply to the one before.
local started = 0

function setup(thread)
  thread:set("number", started)
  started = started + 1
end

function init(args)
  local file, tape, position = assert(io.open(args[1] .. "/" .. number, "rb")), {}, 1
  for length in file:lines() do
    table.insert(tape, file:read(tonumber(length)))
  end
  if args[2] == "loop" then
    request = function()
      position = position % #tape + 1
      return tape[position]
    end
  else
    request = function() return tape[position] end
    response = function()
      if position == #tape then wrk.thread:stop() else position = position + 1 end
    end
  end
end

function done(total, latency)
  local failures = 0
  for _, count in pairs(total.errors) do failures = failures + count end
  print(total.requests, failures, total.bytes, total.duration, latency:percentile(50), latency:percentile(99))
end
