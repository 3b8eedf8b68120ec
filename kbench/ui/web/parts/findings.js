// The lines under a verdict, whether it is a run's or a whole program's.
import { h, prose } from "../dom.js";
import { fileName } from "../format.js";

const where = ({ file, line }) => line && h("span.where", {}, `${fileName(file ?? "")}:${line}`);

/** The first clause says what happened; the rest gives counts and cures. */
function emphasised(message) {
  const end = message.search(/[;.]\s/) + 1 || message.length;
  return [prose(message.slice(0, end)), h("span.sequel", {}, prose(message.slice(end)))];
}

/** `launch` names the launch that had it, where there are several. */
export const findingWords = (found, launch) => [
  h("span.tag.bad", {}, found.kind),
  h("span.text", {}, emphasised(found.message)),
  launch && h("span.meta", {}, launch),
  where(found),
];

export const hintWords = (hint) => [
  h("span.tag.hint", {}, "hint"),
  h("span.text", {}, prose(hint.message)),
  where(hint),
];

export const uncheckedLine = (sentence) =>
  h("p.finding", {}, h("span.tag", {}, "not checked"), h("span.text", {}, prose(sentence)));
