// Gives standard input to bare_driver.c, built as WebAssembly with no imports, and prints its reply.
const fs = require("fs");
const { exports: driver } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(process.argv[2])));
new Uint8Array(driver.memory.buffer).set(fs.readFileSync(0), driver.request_address());
const size = driver.answer();
if (size < 0) process.exit(1);
process.stdout.write(new Uint8Array(driver.memory.buffer, driver.reply_address(), 4 * size));
