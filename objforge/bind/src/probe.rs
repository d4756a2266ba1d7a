//! Puts questions to clang, as C++ that follows the header.
//!
//! An answer often raises another question: only when a function's parameters are known can we ask
//! whether it is `noexcept`. So the planner asks freely, gets `None` for what is new, and is run again
//! with all of those answered, until it has no new question.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::Error;
use crate::clang::Clang;
use crate::metadata::Module;
use crate::types::cxx::Type;

/// What both the questions and the glue rely on.
pub const PRELUDE: &str = include_str!("prelude.h");

/// Stands for the class of a [`Member`].
pub const CLASS: &str = "underpin_class";

/// Stands in a question for the name of its answer.
const NAME: &str = "\0";

/// The debug metadata of every type that a variable can reach, in full.
const DESCRIBE: &[&str] = &[
    "-S",
    "-emit-llvm",
    "-O0",
    "-g",
    "-fstandalone-debug",
    "-gno-simple-template-names",
    "-fno-debug-types-section",
];

#[derive(Default)]
pub struct Probe {
    /// The number of each question.
    questions: RefCell<HashMap<String, usize>>,
    answered: usize,
    answers: Module,
}

impl Probe {
    /// Runs `plan` until all that it asks has been answered, and returns that last result.
    pub fn settle<T>(&mut self, clang: &Clang, plan: impl Fn(&Self) -> T) -> Result<T, Error> {
        loop {
            let result = plan(self);
            let asked = self.questions.get_mut().len();
            if asked == self.answered {
                return Ok(result);
            }
            self.answers = Module::parse(&clang.compile(DESCRIBE, &self.source())?);
            self.answered = asked;
        }
    }

    /// All the questions so far.
    pub fn source(&self) -> String {
        let questions = self.questions.borrow();
        let mut questions: Vec<_> = questions.iter().collect();
        questions.sort_by_key(|(_, number)| **number);
        let lines = questions.iter().map(|(text, number)| text.replace(NAME, &name(**number)));
        format!("{PRELUDE}{}\n", Vec::from_iter(lines).join("\n"))
    }

    /// The name of the answer, if there is one yet.
    fn ask(&self, question: String) -> Option<String> {
        let mut questions = self.questions.borrow_mut();
        let next = questions.len();
        let number = *questions.entry(question).or_insert(next);
        (number < self.answered).then(|| name(number))
    }

    /// The target that clang compiles for.
    pub fn triple(&self) -> &str {
        &self.answers.triple
    }

    /// A type. If it is a template, it has been instantiated.
    pub fn describe(&self, cxx: &str) -> Option<Type<'_>> {
        let name = self.ask(format!(
            "using {NAME}_type = {cxx};\n\
             auto {NAME}_complete = sizeof(underpin_bind::complete<{NAME}_type>(0));\n\
             __attribute__((used)) {NAME}_type *{NAME};"
        ))?;
        Some(Type::of(self.answers.variable(&name)?, "type").target())
    }

    /// The value of a constant expression.
    pub fn number(&self, expression: &str) -> Option<u64> {
        self.number_after("", expression)
    }

    fn number_after(&self, declarations: &str, expression: &str) -> Option<u64> {
        let name = self.ask(format!("{declarations}unsigned long long {NAME} = {expression};"))?;
        self.answers.number(&name)
    }

    /// Whether a constant expression is known to be true.
    pub fn holds(&self, expression: &str) -> bool {
        self.number(expression) == Some(1)
    }

    /// A type's name as `typeid` gives it. That is how a function's symbol spells its first parameter.
    pub fn mangled(&self, cxx: &str) -> Option<&str> {
        let name = self.ask(format!("void {NAME}({cxx} *) {{}}"))?;
        self.answers.function_after(&format!("_Z{}{name}P", name.len()))
    }

    /// Whether a member function is `noexcept`, or an error if `class` has no such function.
    pub fn is_noexcept(&self, class: &str, member: &Member) -> Result<bool, ()> {
        let Member { name, pointer, call } = member;
        let declarations = format!(
            "template <class {CLASS}> auto {NAME}_test(int) ->\n\
             #ifdef __cpp_noexcept_function_type\n\
             decltype(underpin_bind::Choose<{pointer}, {pointer} noexcept>::from(&{CLASS}::{name}, 0));\n\
             #else\n\
             underpin_bind::Number<noexcept({call})>;\n\
             #endif\n\
             template <class> underpin_bind::Number<2> {NAME}_test(long);\n"
        );
        match self.number_after(&declarations, &format!("decltype({NAME}_test<{class}>(0))::value"))
        {
            Some(2) => Err(()),
            answer => Ok(answer == Some(1)),
        }
    }
}

/// One of the overloads of a member function, in C++ where its class is called [`CLASS`].
#[derive(Clone)]
pub struct Member {
    pub name: String,
    /// The type of a pointer to it.
    pub pointer: String,
    pub call: String,
}

fn name(question: usize) -> String {
    format!("underpin_answer{question}")
}
