noinst_LTLIBRARIES += libcommand_line.la
libcommand_line_la_SOURCES = tools/command_line.cpp tools/command_line.hpp
