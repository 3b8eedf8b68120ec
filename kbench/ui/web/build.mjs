// Bundles the views into ../static, which is committed so that installing kbench needs no Node.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = dirname(fileURLToPath(import.meta.url));

// A test computes the same digest, to catch a bundle that is older than its sources.
const digest = createHash("sha256");
for (const name of readdirSync(here, { recursive: true }).sort()) {
  if (/\.(js|css)$/.test(name)) digest.update(readFileSync(join(here, name)));
}

const common = {
  absWorkingDir: here,
  bundle: true,
  minify: true,
  target: "es2022",
  outdir: "../static",
  banner: { js: `// Built by "npm run build" from sources ${digest.digest("hex")}` },
};
const styles = await build({ ...common, entryPoints: ["styles/all.css"], target: "chrome111", write: false });
await build({
  ...common,
  entryPoints: ["views.js"],
  globalName: "kbench",
  define: { "import.meta.styles": JSON.stringify(styles.outputFiles[0].text) },
});
const licence = readFileSync(join(here, "../../../node_modules/@codemirror/view/LICENSE"), "utf8");
await build({
  ...common,
  entryPoints: ["editor.js"],
  format: "esm",
  footer: { js: `/* Includes CodeMirror and Lezer.\n\n${licence}*/` },
});
