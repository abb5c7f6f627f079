// Preact and its templates. All that plans, tools and models wrote reaches the page through `html`, as a text node.

export const { render } = preact;
export const { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } = preactHooks;

// Characters that are invisible or that reorder a line are spelt out, so that a call cannot pass for another.
// Emoji and many scripts need joiners and variation selectors, so those are spelt out only after ASCII.
const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]/u;
const UNSEEN = /(?![\u200c\u200d\ufe00-\ufe0f])\p{Default_Ignorable_Code_Point}/u;
const NEEDLESS = /(?<=^|[ -~])[\u200c\u200d\ufe00-\ufe0f]+(?!\u20e3)/u;
const HIDDEN = new RegExp([CONTROLS, UNSEEN, NEEDLESS].map(({ source }) => source).join("|"), "gu");
const escaped = (text) => text.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
export const inert = (text) => text.replace(HIDDEN, escaped);

const spelt = (child) => (typeof child === "string" ? inert(child) : Array.isArray(child) ? child.map(spelt) : child);
export const html = htm.bind((tag, props, ...children) => preact.h(tag, props, ...spelt(children)));

// A value that several components show. `use` draws the caller again whenever it is set.
export function shared(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const listener of listeners) listener(next);
    },
    use() {
      const [, listener] = useState(value);
      useLayoutEffect(() => {
        listeners.add(listener);
        return () => listeners.delete(listener);
      }, []);
      return value;
    },
  };
}

export const stored = (key, otherwise) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
export const store = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

// State that outlives its component, and a reload, in this tab.
export function useStored(key, initial) {
  const [value, setValue] = useState(() => stored(key, initial));
  const set = (next) => {
    setValue(next);
    store(key, next);
  };
  return [value, set];
}
