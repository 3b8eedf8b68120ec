// Save As for a file whose contents the page never holds: the server copies it.
import { Dialog, InputDialog, showDialog, showErrorMessage } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";

async function mayReplace({ path, type }) {
  if (type === "directory") throw new Error(`${path} is a folder. Give the path of a file.`);
  const { button } = await showDialog({
    title: "Overwrite the file?",
    body: `${path} already exists.`,
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Overwrite" })],
  });
  return button.accept;
}

/** Resolves to whether it was saved. What it replaces is removed only once the copy is whole. */
export async function saveCopy(path, contents) {
  const { value } = await InputDialog.getText({ title: "Save a copy as", text: path, okLabel: "Save" });
  const target = value && PathExt.normalize(value);
  if (!target || target === path) return false;
  try {
    const existing = await contents.get(target, { content: false }).catch(() => null);
    if (existing && !(await mayReplace(existing))) return false;
    await contents.get(PathExt.dirname(target), { content: false });
    const copy = await contents.copy(path, PathExt.dirname(target));
    if (existing) await contents.delete(target);
    if (copy.path !== target) await contents.rename(copy.path, target);
    return true;
  } catch (error) {
    await showErrorMessage(`Cannot save ${target}`, error);
    return false;
  }
}
