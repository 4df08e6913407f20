// Dialogs and passing notes. They live outside the page, so that its updates leave them alone.

import { h, render } from './dom.js';
import { sentence } from './format.js';

let toastTimer;
let dialogs = 0;

export function toast(text, tone = 'good') {
  const area = document.getElementById('toast');
  render(area, h('p', { class: tone }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(area), tone === 'good' ? 6000 : 15000);
}

// attempt makes a button's handler, which says what went wrong and ignores a click while it works.
export const attempt = action => async ({ currentTarget: button }) => {
  if (button.ariaBusy === 'true') return;
  button.ariaBusy = 'true';
  try {
    await action();
  } catch (error) {
    toast(sentence(error.message), 'bad');
  } finally {
    button.ariaBusy = null;
  }
};

// dialog shows body, or what that function returns, until it is dismissed or one of its actions
// succeeds. An action has a label, a class and an async run function; if it submits, Enter in a field
// runs it. The focus starts on the way out, so that Enter destroys nothing. An action under way
// cannot be taken back, so the dialog then offers no way out.
export function dialog(title, body, actions = []) {
  const box = document.body.appendChild(document.createElement('dialog'));
  let working = false;
  let error = null;
  const choose = async action => {
    if (working) return;
    [working, error] = [true, null];
    redraw();
    try {
      await action.run();
      box.close();
    } catch (failure) {
      error = failure;
      if (!box.open) toast(sentence(error.message), 'bad');
    }
    working = false;
    redraw();
  };
  const onsubmit = event => {
    event.preventDefault();
    choose(actions.find(action => action.submits));
  };
  const redraw = () => render(box, h('form', { onsubmit, oninput: () => { error = null; } },
    h('h2', { id: `dialog-${number}` }, title), h('div.body', typeof body === 'function' ? body() : body),
    error && h('div.notice.bad', { role: 'alert' }, h('p', sentence(error.message)), error.detail),
    h('footer',
      h('span.muted', { role: 'status' }, working && 'Working. This can no longer be cancelled.'),
      h('button', { autofocus: true, 'aria-disabled': String(working), onclick: () => working || box.close() }, actions.length === 1 ? 'Cancel' : 'Close'),
      actions.map(action => h('button', {
        class: action.class, type: action.submits ? 'submit' : 'button', 'aria-busy': String(working), onclick: !action.submits && (() => choose(action)),
      }, action.label)))));
  const number = ++dialogs;
  box.setAttribute('aria-labelledby', `dialog-${number}`);
  box.onclose = () => box.remove();
  box.oncancel = () => !working;
  redraw();
  box.showModal();
  return { form: box.firstChild, redraw };
}

export const closeDialogs = () => document.querySelectorAll('dialog').forEach(box => box.close());
