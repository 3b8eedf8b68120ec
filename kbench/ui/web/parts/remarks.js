import { placesOf } from "../links.js";

/** What the margins say about a run's lines: each finding and hint, on its line and on those it came from. */
export function remarksOf(run) {
  const on = ({ file, line }, remark) => placesOf(run, file, line).map((place) => ({ ...remark, place }));
  const findings = run.findings.flatMap((finding) =>
    on(finding, { tone: "bad", label: finding.kind, text: finding.message }),
  );
  const related = run.findings.flatMap(({ kind, line, related }) =>
    related.flatMap((origin) =>
      on(origin, { tone: "related", label: kind, text: `also involves this line; see line ${line}` }),
    ),
  );
  const hints = run.hints.flatMap((hint) => on(hint, { tone: "hint", label: "hint", text: hint.message }));
  return [
    ...findings,
    ...related.filter(({ place }) => !findings.some((other) => other.place === place)),
    ...hints,
  ];
}
