// A bundle of its own, which a live workbench fetches when the user first edits. Reports never carry it.
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { cppLanguage } from "@codemirror/lang-cpp";
import { bracketMatching, HighlightStyle, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { Annotation, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const colours = HighlightStyle.define([
  { tag: tags.keyword, class: "t-keyword" },
  { tag: tags.standard(tags.typeName), class: "t-type" },
  { tag: [tags.number, tags.bool], class: "t-number" },
  { tag: tags.string, class: "t-string" },
  { tag: tags.comment, class: "t-comment" },
  { tag: [tags.processingInstruction, tags.meta], class: "t-meta" },
  { tag: tags.function(tags.definition(tags.variableName)), class: "t-function" },
]);

const setRemarks = StateEffect.define();
const remarks = StateField.define({
  create: () => Decoration.none,
  update: (shown, { changes, effects }) =>
    effects.find((effect) => effect.is(setRemarks))?.value ?? shown.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});
const replaced = Annotation.define();

export function createEditor(parent, { text, isC, onChange, onRun }) {
  const run = () => {
    onRun();
    return true;
  };
  const view = new EditorView({
    parent,
    doc: text,
    extensions: [
      lineNumbers(),
      history(),
      bracketMatching(),
      indentUnit.of("    "),
      isC ? cppLanguage : [],
      syntaxHighlighting(colours),
      remarks,
      keymap.of([
        { key: "Mod-Enter", run },
        { key: "Shift-Enter", run },
        indentWithTab,
        ...defaultKeymap,
        ...historyKeymap,
      ]),
      EditorView.contentAttributes.of({
        "aria-label": "Source editor. Press Escape, then Tab, to leave it.",
      }),
      EditorView.updateListener.of(({ docChanged, transactions, state }) => {
        if (docChanged && !transactions.some((change) => change.annotation(replaced)))
          onChange(state.doc.toString());
      }),
    ],
  });
  const lineAt = (number) => view.state.doc.line(Math.min(number, view.state.doc.lines));

  return {
    setText(insert) {
      const { doc } = view.state;
      if (insert === doc.toString()) return;
      view.dispatch({ changes: { from: 0, to: doc.length, insert }, annotations: replaced.of(true) });
    },
    annotate(list) {
      // The text is drawn by CSS, because typing next to a real element can swallow the line break.
      const decorations = list.map(({ line, tone, label, text }) =>
        Decoration.line({
          class: tone,
          attributes: { "data-remark": `${label}: ${text.replaceAll("`", "")}` },
        }).range(lineAt(line).from),
      );
      view.dispatch({ effects: setRemarks.of(Decoration.set(decorations, true)) });
    },
    focus(line) {
      if (line)
        view.dispatch({
          selection: { anchor: lineAt(line).to },
          effects: EditorView.scrollIntoView(lineAt(line).from, { y: "nearest", yMargin: 90 }),
        });
      view.focus();
    },
    destroy: () => view.destroy(),
  };
}
