// Every field of a rule: what it is called, how it is typed, and which rules may have it.
//
// A type writes a stored value as text, and reads it back. It reads undefined from what is not as expected.
// Its hint shows in an empty field.

const text = { read: typed => typed, write: String };
const choice = options => ({ options, read: typed => options[typed], write: value => Object.keys(options).find(o => options[o] === value) });
const yesOrNo = choice({ yes: true, no: false });
const whole = { expected: 'a whole number', read: typed => (/^\d{1,15}$/.test(typed) ? Number(typed) : undefined), write: String };
const attempts = {
  expected: 'a whole number, or unlimited',
  read: typed => (typed.toLowerCase() === 'unlimited' ? -1 : whole.read(typed)),
  write: n => (n < 0 ? 'unlimited' : String(n)),
};
const words = { read: typed => typed.split(/\s+/), write: list => list.join(' ') };

const headerLines = {
  expected: 'lines such as Name: value',
  lines: true,
  read(typed) {
    const pairs = typed.split(/\s*\n\s*/).map(line => line.match(/^([^:\s]+):\s*(.*)$/)?.slice(1));
    return pairs.includes(undefined) ? undefined : Object.fromEntries(pairs);
  },
  write: headers => Object.entries(headers).map(pair => pair.join(': ')).join('\n'),
};

const units = { d: 86400, h: 3600, m: 60, min: 60, s: 1 };
export const duration = {
  expected: 'a whole number of s, m, h or d, such as 15m',
  read(typed) {
    const [, count, unit] = typed.toLowerCase().match(/^(\d{1,10})\s*(d|h|m|min|s)$/) ?? [];
    return typed === '0' ? 0 : unit && count * units[unit];
  },
  write(seconds) {
    const unit = Object.keys(units).find(u => seconds % units[u] === 0);
    return seconds ? `${seconds / units[unit]}${unit}` : '0';
  },
};

const always = () => true;
const notCap = rule => rule.kind !== 'cap';
const wholeTenant = rule => notCap(rule) && !rule.class;

const group = (title, ...list) => list.map(([name, label, type, fits = notCap]) => ({ group: title, name, label, type, fits }));

export const fields = [
  ...group('',
    ['limit', 'Limit', text, always],
    ['concurrency', 'Concurrency', whole, always],
    ['plan', 'Plan', text, rule => wholeTenant(rule) && rule.kind !== 'plan'],
    ['priority', 'Priority', { ...whole, hint: '0 to 9; the highest goes first' }, rule => notCap(rule) && rule.class]),
  ...group('Pace and hours',
    ['timezone', 'Time zone', text, always],
    ['hours', 'Sending hours', text],
    ['weight', 'Weight', whole, wholeTenant],
    ['adaptive', 'Adaptive', yesOrNo, always],
    ['shadow', 'Shadow mode', yesOrNo, wholeTenant]),
  ...group('Retries',
    ['max_attempts', 'Max attempts', attempts],
    ['max_backoff_seconds', 'Max backoff', duration],
    ['pause_after_seconds', 'Pause after failing for', duration]),
  ...group('Overflow',
    ['max_backlog', 'Max backlog', whole],
    ['max_age_seconds', 'Max age', duration],
    ['ttl_seconds', 'Time to live', duration],
    ['overflow', 'Overflow', choice({ 'dead-letter': 'dead-letter', drop: 'drop' })]),
  ...group('Endpoint',
    ['url', 'URL', text],
    ['secrets', 'Signing secrets', words],
    ['headers', 'Request headers', headerLines]),
];

// written is a field's value in a rule, or empty if the rule leaves it unset.
export const written = ({ name, type }, rule) => (rule?.[name] === undefined ? '' : type.write(rule[name]));

export function read({ label, type }, typed) {
  const value = type.read(typed);
  if (value === undefined) throw new Error(`${label} must be ${type.expected}.`);
  return value;
}

// differences lists the fields that two rules do not have alike. Either may be absent.
export const differences = (before, after) => fields
  .map(field => ({ label: field.label, from: written(field, before), to: written(field, after) }))
  .filter(({ from, to }) => from !== to);
