/** Builds an element. String children become text nodes, so nothing given here is ever parsed as HTML. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}
