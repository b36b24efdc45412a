import { element } from "./dom.js";

const KEYWORDS =
  "as|break|case|catch|class|const|continue|def|default|do|elif|else|enum|fn|for|func|function|goto|if|impl|in|" +
  "let|loop|match|mut|pub|range|return|static|struct|switch|try|unsafe|var|while|with|yield";
const NUMBER = String.raw`\b(?:0x[\da-fA-F]+|\d[\d_.]*\w*)`;
/** The groups are comments, words and literals. */
const SOURCE_TOKENS = new RegExp(String.raw`(\/\/.*|\/\*.*?(?:\*\/|$)|# .*|;; .*)|\b(${KEYWORDS})\b|("(?:[^"\\]|\\.)*"|${NUMBER})`, "g");
const CODE_TOKENS = new RegExp(String.raw`(;;.*|\(;.*?;\))|(^\s*[a-z][\w.]*)|(${NUMBER})`, "g");

/**
 * @param {string} text
 * @param {boolean} isSource
 * @returns {(string | Node)[]}
 */
export function highlighted(text, isSource) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(isSource ? SOURCE_TOKENS : CODE_TOKENS)) {
    parts.push(text.slice(end, match.index), element("span", match[1] ? "comment" : match[2] ? "word" : "number", match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}
