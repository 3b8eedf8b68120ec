// Builds the extension into built/, which is committed so that installing kbench needs no Node.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

const builder = "node_modules/@jupyter/builder/lib/build-labextension.js";
execFileSync(process.execPath, [builder, "--core-package-file", "core.json", "."], { stdio: "inherit" });

// Builds differ from one folder to another, so a test tells a stale one by this digest of its sources.
const sources = readdirSync("src").map((name) => `src/${name}`);
const digest = createHash("sha256");
for (const name of ["core.json", "package.json", ...sources.sort()]) digest.update(readFileSync(name));
writeFileSync("built/sources.sha256", `${digest.digest("hex")}\n`);
