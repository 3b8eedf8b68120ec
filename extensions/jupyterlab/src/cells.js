// Highlights a cell that starts with %%cuda as CUDA C++.
import { StreamLanguage } from "@codemirror/language";
import { cpp } from "@codemirror/legacy-modes/mode/clike";
import { Compartment, EditorState, Prec } from "@codemirror/state";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";

const MAGIC = /^%%cuda(\s.*)?$/;
const QUALIFIER =
  /^__(global|device|host|shared|constant|managed|restrict|forceinline|launch_bounds|align)__$/;
const BUILT_IN = /^(threadIdx|blockIdx|blockDim|gridDim|warpSize|__\w+)$/;

const cuda = StreamLanguage.define({
  ...cpp,
  name: "cuda",
  token(stream, state) {
    if (stream.sol() && stream.match(MAGIC)) return "meta";
    const style = cpp.token(stream, state);
    if (style === "comment" || style === "string") return style;
    if (QUALIFIER.test(stream.current())) return "keyword";
    if (BUILT_IN.test(stream.current())) return "builtin";
    // JupyterLab's themes have no colour for types.
    return style === "type" ? "keyword" : style;
  },
});
const overPython = Prec.highest(cuda);

const isCuda = (text) => /^\s*%%cuda(\s|$)/.test(text);
const LONGEST_START = 200;

function highlighting(source) {
  const language = new Compartment();
  return [
    language.of(isCuda(source) ? overPython : []),
    EditorState.transactionExtender.of(({ newDoc, startState }) => {
      const wanted = isCuda(newDoc.sliceString(0, LONGEST_START));
      if (wanted === (language.get(startState) === overPython)) return null;
      return { effects: language.reconfigure(wanted ? overPython : []) };
    }),
  ];
}

export const cudaCells = {
  id: "kbench-jupyterlab:cuda-cells",
  description: "Highlights %%cuda cells.",
  autoStart: true,
  requires: [IEditorExtensionRegistry],
  activate(_app, extensions) {
    extensions.addExtension({
      name: "kbench-jupyterlab:cuda-cells",
      factory: ({ model }) =>
        EditorExtensionRegistry.createImmutableExtension(highlighting(model.sharedModel.getSource())),
    });
  },
};
