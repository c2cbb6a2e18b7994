// Compiles and collects two functions alternately, so that V8 reuses their code addresses.
const { readFileSync } = require("node:fs");

function runFunction(file) {
  const source = `(function read_${file}(read) { for (let i = 0; i < 1000; i++) read("/proc/${file}", "utf8") })`;
  (0, eval)(source)(readFileSync);
}

for (let round = 0; round < 40; round++) {
  runFunction(round % 2 ? "version" : "loadavg");
  gc({ type: "major", flavor: "last-resort" });
}
