// Preact and its templates. All that plans, tools and models wrote reaches the page through `html`, as a text node.

export const { render } = preact;
export const { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } = preactHooks;

// Characters that are invisible or that reorder a line are spelt out, so that a call cannot pass for another.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;
export const inert = (text) => text.replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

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
