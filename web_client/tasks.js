import { element } from "./elements.js";
import { LiveScreen } from "./live-screen.js";
import { PressGuard } from "./presses.js";

const STATUS_LABELS = {
  working: "Working",
  done: "Done",
  failed: "Failed",
  declined: "Not done",
  cancelled: "Cancelled",
  unknown: "Outcome unknown",
};
const FINISHED_TASKS_SHOWN = 2;

/** The call's tasks, with their progress, and the buttons that approve an action or cancel a task. */
export class TaskList {
  #list;
  #call;
  #notice;
  #tasks = new Map();
  #approvals = new Map();
  #screens = new Map();
  #guard = new PressGuard();
  #enabling;

  constructor(list, call, notice) {
    this.#list = list;
    this.#call = call;
    this.#notice = notice;
  }

  apply(event) {
    switch (event.type) {
      case "call_started":
        this.#list.replaceChildren();
        this.#tasks.clear();
        break;
      case "task":
        this.#showTask(event);
        this.#pauseButtons();
        break;
      case "task_progress":
        this.#showDetail(event.task, event.text);
        break;
      case "tool_started":
        if (!this.#screens.has(event.task))
          this.#showDetail(event.task, `Using ${event.tool.replaceAll("_", " ")}`);
        if (["use_browser", "use_desktop"].includes(event.tool)) this.#screenOf(event.task);
        break;
      case "screen_step":
        this.#screenOf(event.task).addStep(event);
        break;
      case "approval_requested":
        this.#showApproval(event);
        this.#pauseButtons();
        break;
      case "approval_closed":
        this.#approvals.get(event.approval)?.remove();
        this.#pauseButtons();
        break;
    }
  }

  /** Work goes on after a hang-up, but this page can no longer follow it. */
  settle() {
    for (const control of this.#list.querySelectorAll(".approval, button")) control.remove();
    for (const status of this.#list.querySelectorAll('[data-status="working"] .status')) {
      status.textContent = "Left running";
    }
    this.#approvals.clear();
    for (const screen of this.#screens.values()) screen.stop();
    this.#screens.clear();
  }

  #showTask({ task, request, status, result }) {
    if (!this.#tasks.has(task)) {
      const cancel = this.#button("cancel", "Cancel", () => this.#call.cancelTask(task));
      const parts = [element("span", "status"), element("span", "request", request || "A task"), cancel];
      this.#tasks.set(task, element("li", "task", ...parts, element("p", "detail")));
      this.#list.append(this.#tasks.get(task));
    }
    const item = this.#tasks.get(task);
    item.dataset.status = status;
    item.querySelector(".status").textContent = STATUS_LABELS[status] ?? status;
    if (status === "working") return;
    item.querySelector(".cancel")?.remove();
    this.#screens.get(task)?.stop();
    this.#showDetail(task, result);
    const finished = [...this.#list.querySelectorAll('.task:not([data-status="working"])')];
    for (const old of finished.filter((other) => other !== item).slice(0, 1 - FINISHED_TASKS_SHOWN))
      old.remove();
  }

  #showDetail(task, text) {
    const detail = this.#tasks.get(task)?.querySelector(".detail");
    if (detail) detail.textContent = text;
  }

  #screenOf(task) {
    if (!this.#screens.has(task)) {
      this.#screens.set(task, new LiveScreen(() => this.#call.screen(task)));
      this.#tasks.get(task)?.append(this.#screens.get(task).element);
    }
    return this.#screens.get(task);
  }

  #showApproval({ approval, task, question }) {
    const box = element(
      "div",
      "approval",
      element("p", "question", question),
      this.#button("approve", "Approve", () => this.#call.approve(approval, true)),
      this.#button("decline", "Decline", () => this.#call.approve(approval, false)),
    );
    this.#approvals.set(approval, box);
    this.#tasks.get(task)?.append(box);
    box.scrollIntoView({ block: "nearest" });
  }

  /** A button that has just appeared or moved may be under a press that was meant for another. */
  #pauseButtons() {
    this.#guard.restart();
    this.#showPause();
  }

  #showPause() {
    const wait = this.#guard.wait;
    // Not `disabled`, which would take the focus from a keyboard user.
    for (const button of this.#list.querySelectorAll("button")) button.ariaDisabled = wait > 0;
    clearTimeout(this.#enabling);
    if (wait) this.#enabling = setTimeout(() => this.#showPause(), wait);
  }

  #button(className, label, action) {
    const button = element("button", className, label);
    button.type = "button";
    button.addEventListener("click", (event) => {
      const accepted = this.#guard.accepts(event);
      this.#pauseButtons();
      try {
        if (accepted) action();
      } catch (error) {
        this.#notice.show(error.message);
      }
    });
    return button;
  }
}
