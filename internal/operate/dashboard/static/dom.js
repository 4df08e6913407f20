// Describes elements, and changes the document to match. Elements that stay are never replaced or,
// while they hold the focus, moved; so an update keeps focus, selection, scrolling and typed text.
// Strings become text nodes or attribute values, and nothing is ever parsed as HTML.

const svgTags = new Set(['svg', 'path', 'line']);
const described = new WeakMap();

// h('a.big', {href, onclick, key}, ...children). The attributes may be left out. A child that is
// false or null keeps its place, so that its siblings keep theirs. Items of a list need a key.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const first = children[0];
  const hasProps = first?.constructor === Object && !first.tag;
  const { key, ...props } = hasProps ? children.shift() : {};
  if (tag === 'button') props.type ??= 'button';
  props.class = [...classes, props.class].filter(Boolean).join(' ') || null;
  return { tag, key, props, children: children.flat(Infinity) };
}

export function render(parent, ...children) {
  const old = new Map([...parent.childNodes].map(node => [described.get(node)?.identity, node]));
  const nodes = children.map((child, i) => {
    const identity = `${child?.tag ?? '#'} ${child?.key === undefined ? i : `=${child.key}`}`;
    const node = old.get(identity) ?? create(child);
    old.delete(identity);
    update(node, child);
    described.set(node, { identity, props: child?.props });
    return node;
  });
  old.forEach(node => node.remove());
  arrange(parent, nodes);
}

function create(child) {
  if (!child?.tag) return document.createTextNode('');
  return svgTags.has(child.tag) ? document.createElementNS('http://www.w3.org/2000/svg', child.tag) : document.createElement(child.tag);
}

function update(node, child) {
  if (!child?.tag) {
    const text = child === false ? '' : String(child ?? '');
    if (node.data !== text) node.data = text;
    return;
  }
  const before = described.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  render(node, ...child.children);
}

// An input's value is set as an attribute, which browsers show only until the user has typed.
function set(node, name, value) {
  if (name.startsWith('on')) node[name] = value || null;
  else if (value === false || value === null || value === undefined) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? '' : value);
}

function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
