import { cudaCells } from "./cells.js";
import { viewer } from "./viewer.js";

export default [viewer, cudaCells];
