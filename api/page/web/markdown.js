// What a model wrote, as Markdown. markdown-it only parses it: its tokens become elements here, so no text is ever
// read as HTML. Nothing is loaded, not even an image, since an address that a model chose could carry data out.
// The arguments of a call never come here. An approver must see each of their characters.

import { html, useMemo } from "./html.js";

const markdown = markdownit({ breaks: true });
const WEB_ADDRESS = /^https?:\/\//i;

// The words of a link can say anything, so its host stands beside them.
function Link({ to, children }) {
  if (!WEB_ADDRESS.test(to) || !URL.canParse(to)) return html`${children} <span class="quiet">(${to})</span>`;
  return html`
    <a href=${to} title=${to} target="_blank" rel="noopener noreferrer">${children}</a>
    ${" "}<span class="quiet">(${new URL(to).host})</span>`;
}

function leaf(token) {
  const { type, content } = token;
  if (type === "inline") return elementsOf(token.children);
  if (type === "code_inline") return html`<code>${content}</code>`;
  if (type === "fence" || type === "code_block") return html`<pre tabindex="0">${content}</pre>`;
  if (type === "image") return html`<span class="quiet">[image not loaded${content && `: ${content}`}]</span>`;
  return token.tag ? html`<${token.tag} />` : content;
}

function branch(token, children) {
  if (token.hidden) return children;
  if (token.tag === "a") return html`<${Link} to=${token.attrGet("href")}>${children}<//>`;
  // A reply has no place in the outline of the page.
  if (token.type === "heading_open") return html`<p class="heading">${children}</p>`;
  if (token.tag === "table") return html`<div class="scroll" tabindex="0"><table>${children}</table></div>`;
  if (token.tag === "ol") return html`<ol start=${token.attrGet("start") ?? 1}>${children}</ol>`;
  const right = token.attrGet("style") === "text-align:right";
  return html`<${token.tag} class=${right ? "numeric" : null}>${children}<//>`;
}

function elementsOf(tokens) {
  const unclosed = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) {
      unclosed.push({ token, children: [] });
    } else {
      const closed = token.nesting < 0 && unclosed.pop();
      unclosed.at(-1).children.push(closed ? branch(closed.token, closed.children) : leaf(token));
    }
  }
  return unclosed[0].children;
}

export const Markdown = ({ text }) =>
  useMemo(() => html`<div class="markdown">${elementsOf(markdown.parse(text, {}))}</div>`, [text]);
