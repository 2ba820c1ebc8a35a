// Runs check.py in Pyodide: node run.mjs ENVIRONMENT, a folder with node_modules/pyodide and the packages in site/.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";

const [environment, here] = [resolve(process.argv[2]), import.meta.dirname];
const { loadPyodide } = await import(`${environment}/node_modules/pyodide/pyodide.mjs`);
const pyodide = await loadPyodide({ env: { PYTHONDONTWRITEBYTECODE: "1" } });
pyodide.mountNodeFS("/site", `${environment}/site`);
pyodide.mountNodeFS("/project", resolve(here, "../.."));
pyodide.runPython("import sys; sys.path += ['/site', '/project']");
await pyodide.runPythonAsync(readFileSync(`${here}/check.py`, "utf8") + "\nawait main()").catch((error) => {
  console.error(error.message);
  process.exit(1);
});
console.log(`Passed on Pyodide ${pyodide.version}.`);
process.exit(0);
